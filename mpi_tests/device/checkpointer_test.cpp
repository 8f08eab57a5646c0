#include <numeric>

#include "device/support.hpp"
#include "group/mpi.hpp"
#include "harness/hosts.hpp"

namespace meshckpt::test {
namespace {

struct Mode {
  const char* name;
  bool background;
  bool borrow;
  std::optional<std::int64_t> max_staging_bytes;
};

class DeviceCheckpointer : public GpuTest, public ::testing::WithParamInterface<Mode> {
 protected:
  static CheckpointerOptions options() {
    return {.dir = scratch(),
            .keep_last_n = 3,
            .background = GetParam().background,
            .borrow = GetParam().borrow,
            .max_staging_bytes = GetParam().max_staging_bytes,
            .storage = small_rounds()};
  }

  /// Whether `save` itself gathers all shards.
  static bool gathers_in_save() { return !GetParam().background || !internal::mpi_allows_threads(); }

  /// Trains and saves without ever waiting for the stream, then checks every step.
  static void check_run(const DeviceOptions& device, const std::string& transport) {
    const Mesh mesh = make_mesh(device);
    DeviceModel model(mesh);
    Checkpointer checkpointer(mesh, options());
    for (int step = 1; step <= 3; ++step) {
      model.fill(step);
      checkpointer.save(step, model.state(), {.force = true, .stream = job_stream()});
      if (GetParam().borrow) checkpointer.wait_until_staged();
      model.poison();
      gpu().wait(job_stream());
    }
    checkpointer.wait();
    EXPECT_EQ(checkpointer.last_report()->transport, transport);
    for (int step = 1; step <= 3; ++step) {
      model.poison();
      checkpointer.restore(model.state(), {.step = step, .stream = job_stream()});
      EXPECT_TRUE(model.holds_pattern(step)) << "step " << step;
    }
    checkpointer.close();
  }
};

// The double also refuses any NCCL call from the background thread.
TEST_P(DeviceCheckpointer, SavesTheValuesOfItsStep) {
  const bool is_capped = GetParam().max_staging_bytes.has_value();
  const char* with_nccl = gathers_in_save() ? "nccl" : is_capped ? "mpi+nccl" : "mpi";
  check_run({}, device_transport() == "nccl" ? with_nccl : "mpi");
}

TEST_P(DeviceCheckpointer, SavesTheValuesOfItsStepWithoutNccl) {
  check_run({.transport = DeviceTransport::mpi}, "mpi");
}

TEST_P(DeviceCheckpointer, CastsAndLinksFrozenTensorsBesideHostOnes) {
  const Mesh mesh = make_mesh();
  DeviceShard cast(mesh, DType::float32, {200, 150}, "-, model");
  DeviceShard frozen(mesh, DType::float32, {200, 150}, "-, model", 7);
  Shard host(mesh, DType::float32, {200, 150}, "-, model");
  State state(mesh);
  state.add("cast", cast.tensor().stored_as(DType::bfloat16));
  state.add("frozen", frozen.tensor().frozen());
  state.add("host", host.tensor().stored_as(DType::bfloat16));
  Checkpointer checkpointer(mesh, options());
  for (int step = 1; step <= 3; ++step) {
    cast.fill(step);
    host.fill(step);
    checkpointer.save(step, state, {.force = true, .stream = job_stream()});
    checkpointer.wait();
  }
  EXPECT_EQ(checkpointer.last_report()->linked_bytes, 200 * 150 * 4);
  cast.poison();
  frozen.poison();
  checkpointer.restore(state, restore_options());
  EXPECT_TRUE(same_bits(cast.bytes().read(), host.bytes()));
  EXPECT_FALSE(cast.holds_pattern(3));
  EXPECT_TRUE(frozen.holds_pattern(7));
  checkpointer.close();
}

TEST_P(DeviceCheckpointer, CopiesEachByteToPinnedMemoryOnce) {
  if (emulator() == nullptr || device_transport() != "nccl") GTEST_SKIP() << "This test needs the double's NCCL.";
  const Mesh mesh = make_mesh();
  const DeviceShard shard(mesh, DType::float32, {300, 400}, "-, model");
  State state(mesh);
  state.add("w", shard.tensor());
  Checkpointer checkpointer(mesh, options());
  for (int step = 1; step <= 2; ++step) {
    emulator()->reset();
    checkpointer.save(step, state, {.force = true, .stream = job_stream()});
    checkpointer.wait();
  }
  const std::int64_t sample_for_twins = mesh.axis_size("data") > 1 ? 512 : 0;
  const std::int64_t copied = emulator()->usage().pinned_copy_bytes - sample_for_twins;
  EXPECT_EQ(sum_over_ranks(copied), checkpointer.last_report()->bytes);
  if (gathers_in_save()) {
    EXPECT_EQ(copied, checkpointer.last_report()->storage_bytes);
  }
  EXPECT_EQ(emulator()->usage().pageable_copy_bytes, 0);
  EXPECT_EQ(emulator()->usage().allocations, 0);
  checkpointer.close();
}

TEST_P(DeviceCheckpointer, ALocalStepIsCopiedOnceIntoItsPinnedFileAndOutlivesAHost) {
  const Mesh mesh = make_mesh();
  std::vector<int> hosts(ranks());
  std::iota(hosts.begin(), hosts.end(), 0);
  pretend_hosts(mesh, hosts);
  DeviceModel model(mesh);
  CheckpointerOptions given = options();
  given.save_policy = at_steps({4});
  given.local.dir = memory_scratch() / std::to_string(rank());
  std::filesystem::create_directories(given.local.dir);
  Checkpointer checkpointer(mesh, given);
  for (int step = 1; step <= 5; ++step) {
    model.fill(step);
    if (emulator() != nullptr) emulator()->reset();
    checkpointer.save(step, model.state(), {.stream = job_stream()});
    checkpointer.wait_until_staged();
    if (emulator() != nullptr) {
      EXPECT_EQ(emulator()->usage().pageable_copy_bytes, 0);
    }
    model.poison();
    gpu().wait(job_stream());
  }
  checkpointer.wait();
  if (rank() == 1) std::filesystem::remove_all(given.local.dir);
  barrier();
  EXPECT_EQ(checkpointer.restore(model.state(), {.stream = job_stream()}), 5);
  EXPECT_TRUE(model.holds_pattern(5));
  checkpointer.close();
  for (const int step : {4, 5}) EXPECT_TRUE(model.restores(checkpointer.path(step), step));
  on_rank_zero([] { std::filesystem::remove_all(memory_scratch()); });
}

TEST_P(DeviceCheckpointer, APreparedSaveAllocatesPinsAndConnectsNothing) {
  const Mesh mesh = make_mesh();
  DeviceModel model(mesh, 1);
  Checkpointer checkpointer(mesh, options());
  checkpointer.prepare(model.state());
  EXPECT_EQ(checkpointer.steps(), std::vector<std::int64_t>{});
  const std::int64_t connections = emulator() != nullptr ? emulator()->usage().nccl_bytes : 0;
  model.fill(2);
  if (emulator() != nullptr) emulator()->reset();
  checkpointer.save(1, model.state(), {.force = true, .stream = job_stream()});
  checkpointer.wait();
  if (emulator() != nullptr) {
    EXPECT_EQ(emulator()->usage().allocations, 0);
    EXPECT_EQ(emulator()->usage().communicators_made, 0);
    EXPECT_EQ(emulator()->usage().nccl_bytes, connections);
    EXPECT_EQ(emulator()->usage().pageable_copy_bytes, 0);
  }
  EXPECT_TRUE(model.restores(checkpointer.path(1), 2));
}

TEST_P(DeviceCheckpointer, ABackgroundSaveGathersColumnsOnTheHostAndTakesNoDeviceMemory) {
  if (gathers_in_save() || GetParam().max_staging_bytes) GTEST_SKIP() << "This mode gathers inside save.";
  const Mesh mesh = make_mesh({.transport = DeviceTransport::nccl});
  const DeviceShard columns(mesh, DType::float32, {300, 400}, "-, model");
  State state(mesh);
  state.add("w", columns.tensor());
  Checkpointer checkpointer(mesh, options());
  checkpointer.save(1, state, {.force = true, .stream = job_stream()});
  checkpointer.wait();
  EXPECT_GT(checkpointer.last_report()->sent_bytes, 0);
  EXPECT_EQ(checkpointer.last_report()->device_bytes, 0);
  EXPECT_TRUE(emulator() == nullptr || emulator()->usage().communicators_made == 0);
}

TEST_P(DeviceCheckpointer, FindsOneChangedByteAmongManyFrozenOnes) {
  const Mesh mesh = make_mesh();
  Bytes content(41 << 20, std::byte{1});
  DeviceBytes device(content);
  State state(mesh);
  const Shape shape = {ranks() * std::ssize(content)};
  state.add("w", Tensor::sharded(DType::uint8, device.buffer(), shape, Layout::parse("data+model")).frozen());
  CheckpointerOptions usual_blocks = options();
  usual_blocks.keep_last_n = 1;
  usual_blocks.storage = {};
  Checkpointer checkpointer(mesh, usual_blocks);
  for (int step = 1; step <= 3; ++step) {
    if (step == 3 && rank() == 1) content[2 << 20] = std::byte{2};
    device.write(content);
    checkpointer.save(step, state, {.force = true, .stream = job_stream()});
    checkpointer.wait();
    EXPECT_EQ(checkpointer.last_report()->linked_bytes, step == 2 ? shape[0] : 0) << "step " << step;
  }
}

TEST_P(DeviceCheckpointer, ASmallTensorCostsLittleMoreThanTheCallThatLocatesIt) {
  if (emulator() == nullptr || cuda_version() < "13") GTEST_SKIP() << "This test needs the double, and CUDA 13.";
  constexpr std::int64_t tensors = 1000;
  const Mesh mesh = make_mesh();
  const DeviceBytes device(Bytes(tensors * 32));
  State state(mesh);
  for (std::int64_t i = 0; i < tensors; ++i) {
    state.add(std::to_string(rank() * tensors + i),
              Tensor::sharded(DType::uint8, {device.data() + i * 32, 16, Memory::device}, {16}, Layout::parse("-")));
  }
  Checkpointer checkpointer(mesh, options());
  checkpointer.prepare(state);
  emulator()->reset();
  checkpointer.save(1, state, {.force = true, .stream = job_stream()});
  checkpointer.wait();
  EXPECT_EQ(emulator()->usage().copies, tensors);
  EXPECT_LT(emulator()->usage().runtime_and_driver_calls, tensors * 5 / 4);
}

TEST_P(DeviceCheckpointer, AFailedCopyCommitsNothingAndTheNextSaveWorks) {
  if (emulator() == nullptr) GTEST_SKIP() << "This test needs the double.";
  const Mesh mesh = make_mesh();
  DeviceShard rows(mesh, DType::float32, {ranks() * 32L, 1024}, "data+model, -");
  State state(mesh);
  state.add("w", rows.tensor());
  Checkpointer checkpointer(mesh, options());
  const auto save_step = [&] {
    checkpointer.save(1, state, {.force = true, .stream = job_stream()});
    checkpointer.wait();
  };
  emulator()->set_quirks({.refuses_batches = true});
  if (rank() == 1) emulator()->inject("cudaMemcpyAsync", 5, cuda_double::Fault::error);
  EXPECT_TRUE(fails_everywhere(ErrorCode::device, save_step, {"cudaMemcpyAsync", "on rank 1"}));
  EXPECT_EQ(checkpointer.latest_step(), std::nullopt);
  save_step();
  rows.poison();
  EXPECT_EQ(checkpointer.restore(state, restore_options()), 1);
  EXPECT_TRUE(rows.holds_pattern());
  checkpointer.close();
}

INSTANTIATE_TEST_SUITE_P(Modes, DeviceCheckpointer,
                         ::testing::Values(Mode{"blocking", false, false, {}}, Mode{"background", true, false, {}},
                                           Mode{"borrowed", true, true, {}}, Mode{"capped", true, false, 40'000}),
                         [](const auto& mode) { return mode.param.name; });

}  // namespace
}  // namespace meshckpt::test
