// Uses the whole public API of release 0.1, on 2 ranks, as a user would write it. Every later release must compile this
// without warnings, and pass it. Options are given by name and in order, since that order is a promise too.
//
//   api_1 SCRATCH_FOLDER

#include <algorithm>
#include <array>
#include <numeric>

#include "check.hpp"

namespace mc = meshckpt;
using namespace std::chrono_literals;

namespace {

using Floats = std::vector<float>;
using Names = std::vector<std::string>;

template <class Work>
std::optional<mc::ErrorCode> code_of(Work work) {
  try {
    work();
  } catch (const mc::Error& error) {
    return error.code();
  }
  return std::nullopt;
}

void use_geometry() {
  const mc::Box box{.start = {0, 2}, .shape = {2, 2}};
  CHECK(box.size() == 4 && !box.empty() && mc::intersect(box, mc::Box::whole({4, 4})) == box);
  CHECK(mc::to_string(box) == "[0:2, 2:4]");
  const mc::Slice slice{.full_shape = {2, 4}, .box = box};
  CHECK(mc::Slice::parse(mc::to_string(slice)) == slice && mc::Slice::parse("", {3}).box == mc::Box::whole({3}));
  const mc::Layout layout = mc::Layout::parse("data+model, -");
  CHECK(mc::Layout(layout.dimensions()) == layout && mc::Layout::parse(mc::to_string(layout)) == layout);

  using enum mc::DType;
  for (const mc::DType dtype :
       {boolean,         int8,           int16,     int32,     int64,   uint8,         uint16,      uint32,
        uint64,          float16,        bfloat16,  float32,   float64, float8_e4m3fn, float8_e5m2, float8_e4m3fnuz,
        float8_e5m2fnuz, float8_e8m0fnu, complex64, complex128}) {
    CHECK(mc::parse_dtype(mc::to_string(dtype)) == dtype && mc::size_of(dtype) > 0);
  }
  CHECK(mc::is_floating(mc::dtype_of<double>()) && mc::dtype_of<std::complex<float>>() == complex64);
}

void use_errors() {
  using enum mc::ErrorCode;
  for (const mc::ErrorCode code :
       {invalid_argument, mismatch, not_found, already_exists, corrupt, unsupported, permission_denied, no_space, io,
        out_of_memory, communication, device, callback, conflict, mc::ErrorCode::internal}) {
    const mc::Error error(code, "cause", "subject", 1, "act");
    CHECK(error.code() == code && error.cause() == "cause" && error.subject() == "subject" && error.rank() == 1);
    CHECK(error.action() == "act" && *static_cast<const std::exception&>(error).what() != 0 &&
          !to_string(code).empty());
  }
  static_assert(mc::deadline_exit_status == 124);
}

void use_values() {
  const mc::Value::Items items = {mc::Value(), true, 3, 2.5, "text", mc::Bytes(2), mc::Value::tuple({})};
  const mc::Value::Entries entries = {{"items", mc::Value::list(items)},
                                      {1, mc::Value::integer("18446744073709551615")}};
  const mc::Value value = mc::Value::map(entries);
  CHECK(mc::Value::decode(value.encode()) == value && value.entries() == entries && value.at("items").items() == items);
  CHECK(items[1].as_bool() && items[2].as_int64() == 3 && items[3].as_double() == 2.5 &&
        items[4].as_string() == "text");
  CHECK(items[5].as_bytes().size() == 2 && value.at(1).as_uint64() == ~0ULL && items[2].as_decimal() == "3");
  using enum mc::Value::Kind;
  const std::array kinds = {none, boolean, integer, real, string, bytes, tuple};
  for (std::size_t at = 0; at < kinds.size(); ++at) CHECK(items[at].kind() == kinds[at]);
  CHECK(value.kind() == map && mc::to_string(list) == "list" && !mc::to_string(value).empty());
}

void use_mesh(const mc::Mesh& mesh) {
  const mc::Layout rows = mc::Layout::parse("model");
  CHECK(mesh.size() == 2 && mesh.axis_size("model") == 2 && mesh.axes()[0] == mc::Axis{.name = "data", .size = 1});
  CHECK(mesh.coordinate("model") == mesh.rank() && mesh.coordinates() == mesh.coordinates(mesh.rank()));
  CHECK(mesh.local_box({4}, rows) == mesh.local_box({4}, rows, mesh.rank()) && mesh.replica_groups(rows).size() == 1);
  mesh.barrier("here");
  CHECK(code_of([&] { mesh.together("fail", [] { throw std::runtime_error("no"); }); }) == mc::ErrorCode::callback);
  CHECK(mc::device_count() > 0 || code_of([&] { (void)mesh.device(); }) == mc::ErrorCode::unsupported);
  CHECK(!mc::cuda_version().empty() || mc::nccl_version().empty());
}

void use_buffers() {
  std::array<float, 4> array{};
  const mc::DeviceSpan<float> span = mc::on_device(array.data(), array.size());
  CHECK(mc::Buffer(span).memory() == mc::Memory::device && span.data == array.data() && span.size == 4);
  CHECK(mc::Tensor::sharded(span, {4}, {}, {1}).dtype() == mc::DType::float32);
  CHECK(mc::Buffer(array).bytes() == 16U && mc::Buffer(array.data()).writable() &&
        mc::Buffer(nullptr).data() == nullptr);
  CHECK(!mc::Buffer(static_cast<const void*>(array.data()), std::nullopt, mc::Memory::host).writable());
}

/// Saves the tensors "w", "pieces" and "flat", each 0 to 7 as [4, 2], and one entry of every other kind.
void use_save(const mc::Mesh& mesh, const std::filesystem::path& path) {
  Floats mine(4);
  std::iota(mine.begin(), mine.end(), 4.0F * static_cast<float>(mesh.rank()));
  const mc::Layout rows = mc::Layout::parse("model");
  const mc::Piece piece{.box = mesh.local_box({4, 2}, rows), .data = mine, .strides = {2, 1}};
  const mc::Tensor flat = mc::Tensor::flat_range(mc::DType::float32, mine, {4, 2}, 0, 4, piece.box);
  const std::int64_t tokens = 7;
  Counter counter(mesh.rank());
  mc::State state(mesh);
  state.add("w", mc::Tensor::sharded(std::span(mine), {4, 2}, rows).stored_as(mc::DType::bfloat16).annotated("a", "b"));
  state.add("pieces", mc::Tensor::pieces(mc::DType::float32, flat.shape(), {piece}).frozen()).add("flat", flat);
  state.add("tokens", mc::ValuePointer(&tokens)).add_per_rank("rng", counter).add_feed("input", mesh.rank(), counter);
  state.check();
  CHECK(mc::State(state).names().size() == 6 && state.mesh().rank() == mesh.rank());

  mc::Progress last{.bytes_done = -1, .bytes_total = 0};
  const mc::StorageOptions storage{.block_bytes = 64,
                                   .transfer_bytes = 4096,
                                   .alignment = 4096,
                                   .part_files = 2,
                                   .writers_per_node = 0,
                                   .mpi_hints = {{"access_style", "write_once"}}};
  const mc::SaveReport report = mc::save(path, state,
                                         {.overwrite = true,
                                          .writer = mc::Writer::collective,
                                          .check_replicas = true,
                                          .step = 3,
                                          .metrics = {{"loss", 1.0}},
                                          .attributes = {{"run", "a"}},
                                          .progress = [&](const mc::Progress& now) { last = now; },
                                          .storage = storage,
                                          .stream = nullptr});
  CHECK(report.bytes == 80 && report.storage_bytes == last.bytes_done && last.bytes_done == last.bytes_total);
  CHECK(report.sent_bytes >= 0 && report.seconds > 0 && !report.phase_seconds.empty() && report.transport == "mpi");
  CHECK(report.writer == "collective" && report.linked_bytes == 0);
}

void use_reader(const mc::Mesh& mesh, const std::filesystem::path& path) {
  const mc::Reader reader(mesh, path);
  const mc::Metadata metadata = mc::Reader(path).metadata();
  CHECK(metadata.format_version >= 1 && metadata.step == 3 && metadata.time <= std::chrono::system_clock::now());
  CHECK(metadata.ranks == 2 && metadata.metrics == mc::Metrics{{"loss", 1.0}} && metadata.attributes.at("run") == "a");
  const mc::TensorInfo& w = reader.tensor("w");
  CHECK(reader.tensors().size() == 3 && w.name == "w" && w.shape == mc::Shape{4, 2} && w.dtype == mc::DType::bfloat16);
  CHECK(w.dtype_name == "bfloat16" && w.element_bytes == 2 && w.bytes() == 16 && w.annotations.at("a") == "b");
  CHECK(w.original_dtype == mc::DType::float32 && !mc::TableStacking::of(w));
  Floats row(2);
  reader.read("flat", {{3, 0}, {1, 2}}, std::as_writable_bytes(std::span(row)));
  CHECK(row == Floats{6, 7} && reader.value_names() == Names{"tokens"} && reader.value("tokens") == 7);
  CHECK(reader.per_rank_names() == Names{"rng"} && reader.per_rank("rng").size() == 2);
  CHECK(reader.feed_names() == Names{"input"} && reader.feeds("input").size() == 2 && reader.skipped().empty());
}

void use_restore(const mc::Mesh& mesh, const std::filesystem::path& path) {
  std::vector<double> w(8);
  bool added_later = true;
  mc::State state(mesh);
  state.add("w", mc::Tensor::sharded(w, {4, 2}, {})).add("new", &added_later);
  for (const mc::Readers readers : {mc::Readers::shared, mc::Readers::first_group, mc::Readers::every_group}) {
    const mc::RestoreReport report = mc::restore(path, state,
                                                 {.step = 3,
                                                  .validation = mc::Validation::contains_state_up_to_dtype,
                                                  .readers = readers,
                                                  .replica_axis = "model",
                                                  .per_rank = mc::OnResize::skip,
                                                  .filter = [](std::string_view name) { return name != "flat"; },
                                                  .may_be_missing = {"n*"},
                                                  .adapters = {},
                                                  .progress = {},
                                                  .stream = nullptr,
                                                  .direct_io = false});
    CHECK(std::exchange(w[7], 0) == 7 && report.restored == Names{"w"} && report.kept == Names{"new"});
    CHECK(report.adapted.empty() && !report.ignored.empty());
  }
  for (const auto validation :
       {mc::Validation::exact, mc::Validation::exact_up_to_dtype, mc::Validation::contains_state}) {
    const mc::RestoreOptions options{.validation = validation, .per_rank = mc::OnResize::fail};
    CHECK(code_of([&] { mc::restore(path, state, options); }) == mc::ErrorCode::mismatch);
  }
}

struct Doubling : mc::ReshardCallback {
  [[nodiscard]] std::optional<std::string> object_name() const override { return std::nullopt; }
  [[nodiscard]] std::vector<mc::RestoreInput> update_restore_inputs(const std::string& /*key*/,
                                                                    const mc::Slice& slice) const override {
    return {{.key = "flat", .slice = slice}};
  }
  [[nodiscard]] mc::Array reshard(std::vector<mc::Array> values, const mc::Slice& /*slice*/) const override {
    const mc::Array& value = values.at(0);
    mc::Array doubled(value.dtype(), value.shape());
    CHECK(doubled.bytes().size() == value.bytes().size());
    std::ranges::transform(value.as<float>(), doubled.as<float>().begin(), [](float number) { return 2 * number; });
    return doubled;
  }
};

struct DoublingAdapter : mc::CheckpointAdapter {
  [[nodiscard]] bool is_applicable(const mc::Reader& checkpoint) const override {
    return !checkpoint.tensors().empty();
  }
  [[nodiscard]] mc::Adapter create_from_checkpoint(const mc::Reader& /*checkpoint*/) const override { return nullptr; }
  [[nodiscard]] std::shared_ptr<const mc::ReshardCallback> get_reshard_callback(
      const std::string& name) const override {
    return name == "out" ? std::make_shared<Doubling>() : nullptr;
  }
};

void use_adapters(const mc::Mesh& mesh, const std::filesystem::path& path) {
  using namespace mc::adapters;
  const auto through = [&](const std::vector<mc::Adapter>& steps, const mc::Shape& shape,
                           const std::optional<mc::TableStacking>& stacking = {}) {
    Floats out(mc::Box::whole(shape).size(), -1);
    const mc::Tensor tensor = mc::Tensor::sharded(out, shape, {});
    mc::State state(mesh);
    state.add("out", stacking ? stacking->annotate(tensor) : tensor);
    mc::restore(path, state, {.validation = mc::Validation::contains_state, .adapters = {chain(steps)}});
    return out;
  };
  const Floats all = {0, 1, 2, 3, 4, 5, 6, 7};
  CHECK(through({drop("w"), copy("flat", "out"), transpose("out", {1, 0})}, {2, 4}) == Floats{0, 2, 4, 6, 1, 3, 5, 7});
  CHECK(through({mc::adapters::rename("flat", "out"), resize("out", Padding::keep)}, {1, 3}) == Floats{0, 1, -1});
  CHECK(through({mc::adapters::rename("flat", "out"), resize("out", 0, 1, Padding::zeros)}, {1, 2}) == Floats{0, 1});
  CHECK(through({split("flat", {"a", "b"}, 0, {1, 3}), concatenate({"a", "b"}, "out", 0)}, {4, 2}) == all);
  CHECK(through({unstack("flat", "row#", 0), stack("row#", "out", 0)}, {4, 2}) == all);
  CHECK(through({with_slots(mc::adapters::rename("flat", "out"), "*", {"slot/*"})}, {4, 2}) == all);
  for (const Entry& entry : preview(mc::Reader(path), {transpose("flat")})) {
    if (entry.name == "flat")
      CHECK(entry.is_tensor && entry.shape == mc::Shape{2, 4} && entry.stored_names.size() == 1);
  }

  const mc::StackedTable table{.name = "flat", .rows = 4, .columns = 2, .offset = 0, .rotation = 0};
  const mc::TableStacking stacking{.shards = 2, .rows_per_shard = 2, .columns = 2, .tables = {table}};
  CHECK(mc::TableStacking::pack(2, {table}) == stacking);
  CHECK(through({restack_tables({{"out", stacking}})}, stacking.shape(), stacking) == Floats{0, 1, 4, 5, 2, 3, 6, 7});
  const auto doubling = std::make_shared<DoublingAdapter>();
  CHECK(doubling->maybe_reshard("out").first == "out" && through({doubling}, {4, 2}).back() == 14);
}

mc::SavePolicy every_policy() {
  const mc::SavePolicy every_call;
  (void)every_call;
  return mc::any_of({mc::every_n_steps(100, 1), mc::every_n_steps_and_last(2, 5, 1), mc::at_steps({1}),
                     mc::every_n_seconds(1e6), mc::best_metric("accuracy", mc::Better::higher),
                     mc::save_when([](std::int64_t, const mc::Metrics&) { return false; })});
}

void use_checkpointer(const mc::Mesh& mesh, const std::filesystem::path& dir) {
  std::int64_t step = 0;
  mc::State state(mesh);
  state.add("step", &step);
  mc::Checkpointer made(mesh, {.dir = dir,
                               .save_policy = every_policy(),
                               .keep_last_n = mc::keep_all,
                               .keep_every_n_steps = 10,
                               .keep_period = 10,
                               .keep_every_n_seconds = 60,
                               .keep_best = {.n = 1, .metric = "loss", .better = mc::Better::lower},
                               .background = true,
                               .borrow = true,
                               .max_staging_bytes = 1 << 20,
                               .writer = mc::Writer::direct,
                               .check_replicas = false,
                               .storage = {},
                               .read_only = false,
                               .handle_signals = true,
                               .preempt_at = std::chrono::system_clock::now() + 24h,
                               .agreement_lag = 0,
                               .rewrite_frozen_every = 10});
  mc::Checkpointer run = std::move(made);
  CHECK(!run.restore(state) && !run.latest_step());
  for (step = 1; step <= 5; ++step) {
    const mc::StepOptions options{.force = false,
                                  .metrics = {{"loss", step == 2 ? 0.0 : 1.0}},
                                  .attributes = {},
                                  .progress = {},
                                  .stream = nullptr};
    CHECK(run.save(step, state, options) == (step != 3));
    run.wait_until_staged();
    CHECK(run.staged());
  }
  run.wait();
  const mc::StepReport report = run.last_report().value();
  CHECK(run.poll() && report.step == 5 && report.stall_seconds <= report.seconds && report.staged_bytes == 0);
  CHECK(run.steps() == std::vector<std::int64_t>{1, 2, 4, 5} && run.best_step("loss", mc::Better::lower) == 2);
  run.roll_back(2);
  const auto make_state = [&](const std::filesystem::path&) { return state; };
  CHECK(run.restore(make_state, {.step = 2}) == 2 && step == 2 && run.last_restore_report()->restored == Names{"step"});
  run.request_preemption();
  CHECK(run.save(++step, [&] { return state; }) && run.preempted() && run.path(3) == dir / "step_00000003");
  run.close();

  mc::Checkpointer evaluator(mesh, {.dir = dir, .writer = mc::Writer::automatic, .read_only = true});
  CHECK(evaluator.wait_for_step(2, 1s) == 3 && evaluator.restore_next(state, 1s) == 1);
  CHECK(evaluator.restore_next(make_state, 1s, {}) == 2 && step == 2);
  evaluator.abandon();
}

}  // namespace

int main(int argc, char** argv) {
  const mc::LogCallback log = [](mc::LogLevel level, std::string_view message) {
    if (level == mc::LogLevel::warning || level == mc::LogLevel::error) std::cerr << message << "\n";
    CHECK(level == mc::LogLevel::info);
  };
  MPI_Init(&argc, &argv);
  CHECK(argc == 2);
  mc::install_signal_handlers(log);
  constexpr std::array transports = {mc::DeviceTransport::automatic, mc::DeviceTransport::nccl,
                                     mc::DeviceTransport::mpi};
  const mc::DeviceOptions device{
      .device = -1, .transport = transports[0], .scratch_bytes = 1 << 20, .max_nccl_peers = 4, .nccl_comm = nullptr};
  const mc::Mesh mesh(MPI_COMM_WORLD, {{"data", -1}, {"model", 2}}, {.deadline = 5min, .log = log, .device = device});
  const std::filesystem::path scratch = std::filesystem::absolute(argv[1]) / "api_1";
  mesh.together("start afresh", [&] {
    if (mesh.rank() == 0) std::filesystem::remove_all(scratch);
  });

  use_geometry();
  use_errors();
  use_values();
  use_mesh(mesh);
  use_buffers();
  use_save(mesh, scratch / "final");
  use_reader(mesh, scratch / "final");
  use_restore(mesh, scratch / "final");
  use_adapters(mesh, scratch / "final");
  use_checkpointer(mesh, scratch / "run");
  MPI_Finalize();
}
