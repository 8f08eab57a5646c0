#include "support.hpp"

#include <numeric>
#include <stdexcept>
#include <thread>

#include "manager/run/run_folder.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::test {
namespace {

std::string generator_text(std::int64_t step) {
  return std::to_string(rank()) + " at " + std::to_string(step);
}

}  // namespace

RunTest::RunTest()
    : mesh(mesh_of(MPI_COMM_WORLD, {{"data", -1}, {"model", ranks() == 4 ? 2 : ranks()}},
                   {.deadline = std::chrono::seconds(100),
                    .log =
                        [log = log](LogLevel level, std::string_view message) {
                          const std::scoped_lock lock(log->mutex);
                          if (level != LogLevel::info) log->text.append(message).append("\n");
                        }})),
      columns(mesh, DType::float64, {97, 101}, "-, model"),
      rows(mesh, DType::int64, {131, 67}, "data+model, -"),
      replicated(mesh, DType::float64, {9001}, "-"),
      tiny(mesh, DType::bfloat16, {5, 7}, "-, model"),
      state(mesh) {
  state.add("model/columns", columns.tensor()).add("model/replicated", replicated.tensor());
  state.add("model/tiny", tiny.tensor()).add("optimizer/rows", rows.tensor());
  state.add("counter", &counter).add_per_rank("generator", generator);
}

void RunTest::train_to(std::int64_t step) {
  for (Shard* shard : {&columns, &rows, &replicated, &tiny}) shard->fill(step);
  counter = step;
  generator.text = generator_text(step);
}

void RunTest::poison() {
  for (Shard* shard : {&columns, &rows, &replicated, &tiny}) shard->poison();
  counter = -1;
  generator.text = "poison";
}

::testing::AssertionResult RunTest::holds(std::int64_t step) const {
  for (const Shard* shard : {&columns, &rows, &replicated, &tiny}) {
    if (auto result = shard->holds_pattern(step); !result) return result;
  }
  if (counter == step && generator.text == generator_text(step)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "the counter is " << counter << " and the generator " << generator.text;
}

Steps RunTest::offer(Checkpointer& checkpointer, const Steps& steps) {
  Steps taken;
  for (const std::int64_t step : steps) {
    train_to(step);
    if (checkpointer.save(step, state)) taken.push_back(step);
  }
  return taken;
}

void RunTest::write_run(const Steps& steps) {
  Checkpointer writer(mesh, {.dir = dir, .keep_last_n = keep_all});
  offer(writer, steps);
  writer.close();
}

::testing::AssertionResult RunTest::stored_whole(std::int64_t step) {
  poison();
  restore(step_path(step), state);
  return holds(step);
}

std::filesystem::path RunTest::step_path(std::int64_t step) const {
  return dir / internal::step_name(step);
}

std::vector<std::string> RunTest::visible_names() const {
  barrier();
  std::vector<std::string> names;
  for (const std::string& name : list_directory(dir)) {
    const std::size_t dash = name.find('-');
    if (!name.starts_with('.')) names.push_back(dash == std::string::npos ? name : name.substr(0, dash) + "-ID");
  }
  barrier();
  return names;
}

void RunTest::damage(std::int64_t step, const std::string& tensor) const {
  on_rank_zero([&] {
    const auto inventory = internal::read_inventory(step_path(step), internal::Detail::listing);
    const auto& stored = inventory.tensors[inventory.find_tensor(tensor).value()];
    flip_bit(inventory.files[stored.file].path, stored.offset.value() + stored.info.bytes() - 1);
  });
}

bool RunTest::warned(const std::string& phrase) const {
  const std::scoped_lock lock(log->mutex);
  return log->text.find(phrase) != std::string::npos;
}

StorageOptions small_transfers() {
  return {.block_bytes = 4096, .transfer_bytes = 8192};
}

Steps count_up(std::int64_t begin, std::int64_t end) {
  Steps steps(end - begin);
  std::iota(steps.begin(), steps.end(), begin);
  return steps;
}

ProgressCallback Gate::callback() const {
  return [open = open_, maker = std::this_thread::get_id()](const Progress&) {
    while (std::this_thread::get_id() != maker && !*open) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
}

ProgressCallback fail_on_last_rank() {
  return [fails = rank() == ranks() - 1](const Progress& progress) {
    if (fails && progress.bytes_done == progress.bytes_total) throw std::runtime_error("the disk is on fire");
  };
}

void poll_until_idle(Checkpointer& checkpointer) {
  while (!checkpointer.poll()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace meshckpt::test
