// Uses what release 0.2 added for operators and grid codes, on 2 ranks, in the current folder, which must be empty.
// Every later release must compile this without warnings, and pass it unedited.

#include <atomic>
#include <filesystem>
#include <vector>

#include "check.hpp"

namespace mc = meshckpt;

static_assert(MESHCKPT_VERSION >= 200 && MESHCKPT_VERSION_MAJOR + MESHCKPT_VERSION_MINOR + MESHCKPT_VERSION_PATCH > 0);

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  {
    std::atomic<std::int64_t> logged_step = 0;
    const auto on_record = [&](const mc::LogRecord& record) {
      if (record.level != mc::LogLevel::info || record.message.empty() || !record.fields.contains("event")) return;
      if (std::get<std::string>(record.fields.at("event")) != "saved") return;
      logged_step = std::get<std::int64_t>(record.fields.at("step"));
    };
    const mc::Mesh mesh(MPI_COMM_WORLD, {{"x", -1}}, {.log_records = on_record});
    CHECK(!mesh.settings().at("deadline").value.empty());

    std::vector<float> rows(12);
    int epoch = 1;
    float rate = 0.5F;
    mc::State state(mesh);
    state.add("typed", mc::Tensor::from_local(rows, {3, 4}, {6, 4}, mc::Layout::parse("x")));
    state.add("untyped",
              mc::Tensor::from_local(mc::DType::float32, rows.data(), {3, 2}, {6, 2}, mc::Layout::parse("x"), {4, 1}));
    state.add("epoch", &epoch).add("rate", &rate);

    std::filesystem::path durable;
    mc::Checkpointer checkpointer(
        mesh, {.dir = "run",
               .on_durable = [&](std::int64_t, const std::filesystem::path& path) { durable = path; },
               .on_durable_command = {"test", "-d"}});
    std::atomic<std::int64_t> job_total = 0;
    const auto on_progress = [&](const mc::Progress& progress) {
      const auto& [done, total] = progress;
      if (done == total) job_total = progress.job_bytes_total;
    };
    checkpointer.save(5, state, {.progress = on_progress});
    checkpointer.close();
    CHECK(job_total == 144);
    CHECK(mesh.rank() != 0 || (durable == checkpointer.path(5) && logged_step == 5));
    const mc::StepReport report = checkpointer.last_report().value();
    const mc::Slowest& slowest = report.slowest.at("stall");
    CHECK(slowest.seconds >= report.stall_seconds && slowest.rank < 2 && !slowest.host.empty());
    const mc::Setting& writer = report.settings.at("writer");
    CHECK(writer.value == report.writer && !writer.reason.empty());
  }
  MPI_Finalize();
}
