#include <list>
#include <thread>

#include "device/nccl.hpp"
#include "device/support.hpp"

namespace meshckpt::test {
namespace {

Tensor vector_at(std::byte* data, Memory memory) {
  return Tensor::sharded(DType::uint8, {data, 8, memory}, {8}, Layout::parse("-"));
}

/// Collective. Whether both a save and a restore of `tensors` fail.
bool is_refused(const Mesh& mesh, const std::vector<Tensor>& tensors, ErrorCode code, Phrases phrases) {
  State state(mesh);
  for (std::size_t i = 0; i < tensors.size(); ++i) state.add("w" + std::to_string(i), tensors[i]);
  const auto saving = fails_everywhere(
      code, [&] { save(scratch() / "saved", state); }, phrases);
  const auto restoring = fails_everywhere(
      code, [&] { restore(scratch() / "saved", state); }, phrases);
  EXPECT_TRUE(saving);
  EXPECT_TRUE(restoring);
  return saving && restoring && list_directory(scratch()).empty();
}

using Placement = GpuTest;

TEST_F(Placement, FollowsTheNodeLocalRankAndChoosesNothing) {
  const Mesh mesh = make_mesh();
  // With more ranks than cores, Open MPI 5 numbers those of a node in another order than the world's.
  const char* told = std::getenv("OMPI_COMM_WORLD_LOCAL_RANK");
  const int local_rank = told != nullptr ? std::stoi(told) : rank();
  std::thread([&] {
    EXPECT_EQ(mesh.device(), local_rank % device_count());
    EXPECT_EQ(Gpu::chosen(), std::nullopt);
  }).join();
}

TEST_F(Placement, RespectsTheCurrentDeviceAndAboveThatTheOptions) {
  const int last = device_count() - 1;
  const Gpu::Scope chosen(Gpu::at(last));
  EXPECT_EQ(make_mesh().device(), last);
  EXPECT_EQ(make_mesh({.device = 0}).device(), 0);
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, [] { (void)make_mesh({.device = 99}).device(); }, {"device 99"}));
}

TEST_F(Placement, LeavesTheCurrentDeviceAsFound) {
  DeviceModel model(make_mesh());
  const std::optional<int> before = Gpu::chosen();
  const std::set<int> contexts = emulator() == nullptr ? std::set<int>() : emulator()->usage().contexts;
  SaveOptions options = save_options();
  options.progress = [&](const Progress&) { EXPECT_EQ(Gpu::chosen(), before); };
  save(scratch() / "saved", model.state(), options);
  EXPECT_EQ(Gpu::chosen(), before);
  EXPECT_TRUE(emulator() == nullptr || emulator()->usage().contexts == contexts);

  const int other = (gpu().index() + 1) % device_count();
  const Gpu::Scope chosen(Gpu::at(other));
  EXPECT_TRUE(model.restores(scratch() / "saved"));
  EXPECT_EQ(Gpu::chosen(), other);
}

TEST_F(Placement, RefusesMemoryOfTheOtherKind) {
  Bytes host(8);
  const DeviceBytes device(host);
  EXPECT_TRUE(is_refused(make_mesh(), {vector_at(rank() == 1 ? host.data() : device.data(), Memory::device)},
                         ErrorCode::invalid_argument, {"w0", "is on no CUDA device", "on rank 1"}));
  EXPECT_TRUE(is_refused(make_mesh(), {vector_at(device.data(), Memory::host)}, ErrorCode::invalid_argument,
                         {"w0", "use on_device"}));
}

TEST_F(Placement, RefusesTensorsOnAnotherDevice) {
  if (device_count() < 2) GTEST_SKIP() << "This test needs two GPUs.";
  const Gpu::Owned<std::byte> first = Gpu::at(0).allocate(8);
  const Gpu::Owned<std::byte> second = Gpu::at(1).allocate(8);
  const std::vector<Tensor> both = {vector_at(first.get(), Memory::device), vector_at(second.get(), Memory::device)};
  EXPECT_TRUE(is_refused(make_mesh({.device = 1}), both, ErrorCode::invalid_argument, {"w0", "name device 1"}));

  State state(make_mesh());
  state.add("w0", both[0]);
  state.add("w1", both[1]);
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { save(scratch() / "saved", state, save_options()); },
                               {"a stream belongs to one CUDA device"}));
}

// As a JAX process has them: each rank holds some columns on each of its devices.
TEST_F(Placement, ARankCopiesFromAllItsGpusAtOnceAndEachByteOnce) {
  constexpr int gpus = 3;
  if (device_count() < gpus) GTEST_SKIP() << "This test needs three GPUs.";
  const Shape shape = {100, std::int64_t{128} * gpus * ranks()};
  const std::int64_t bytes = 100 * 128 * 4L;
  std::vector<Gpu::Owned<std::byte>> memory;
  std::vector<Piece> pieces;
  for (int device = 0; device < gpus; ++device) {
    std::byte* data = memory.emplace_back(Gpu::at(device).allocate(bytes)).get();
    pieces.push_back({{{0, 128L * (rank() * gpus + device)}, {100, 128}}, {data, bytes, Memory::device}});
  }
  std::list<Bytes> uploads;
  const auto queue_fill = [&](std::uint64_t seed) {
    for (int device = 0; device < gpus; ++device) {
      Bytes& content = uploads.emplace_back(pattern(DType::float32, shape, pieces[device].box, seed));
      Gpu::at(device).copy({content.data(), Memory::host}, {memory[device].get()}, {bytes}, nullptr);
    }
  };
  const Mesh mesh = make_mesh({.transport = DeviceTransport::nccl});
  State state(mesh);
  state.add("w", Tensor::pieces(DType::float32, shape, pieces));
  Checkpointer checkpointer(mesh, {.dir = scratch(), .keep_last_n = 2, .storage = small_rounds()});
  checkpointer.prepare(state);
  queue_fill(1);
  if (emulator() != nullptr) emulator()->reset();
  checkpointer.save(1, state, {.force = true});
  if (emulator() != nullptr) {
    EXPECT_EQ(emulator()->usage().devices_copying, gpus);
    EXPECT_EQ(emulator()->usage().pinned_copy_bytes, gpus * bytes);
    EXPECT_EQ(emulator()->usage().pageable_copy_bytes, 0);
  }

  queue_fill(2);
  checkpointer.restore(state);
  EXPECT_EQ(checkpointer.last_restore_report()->transport, "mpi");
  for (int device = 0; device < gpus; ++device) {
    Bytes held(bytes);
    Gpu::at(device).copy({memory[device].get()}, {held.data(), Memory::host}, {bytes}, nullptr);
    Gpu::at(device).wait(Gpu::Stream{});
    EXPECT_TRUE(same_bits(held, pattern(DType::float32, shape, pieces[device].box, 1))) << "device " << device;
  }
}

TEST(WithoutGpu, ADeviceTensorIsAClearError) {
  ASSERT_EQ(device_count(), 0);
  Bytes memory(8);
  const char* reason = cuda_version().empty() ? "this build of meshckpt has no CUDA" : "cannot use a GPU";
  EXPECT_TRUE(is_refused(make_mesh(), {vector_at(memory.data(), rank() == 1 ? Memory::device : Memory::host)},
                         ErrorCode::unsupported, {"w0", "it is in device memory", reason, "on rank 1"}));
  EXPECT_TRUE(fails(ErrorCode::unsupported, [] { (void)make_mesh().device(); }, {reason}));
}

TEST(WithoutGpu, HostTensorsAndEmptyDeviceTensorsWork) {
  const Mesh mesh = make_mesh();
  Shard shard(mesh, DType::float32, {64, 64}, "-, model");
  State state(mesh);
  state.add("w", shard.tensor());
  state.add("empty", Tensor::sharded(on_device<float>(nullptr, 0), {0}, Layout::parse("-")));
  EXPECT_EQ(save(scratch() / "saved", state).transport, "mpi");
  shard.poison();
  restore(scratch() / "saved", state);
  EXPECT_TRUE(shard.holds_pattern());
}

TEST(WithoutGpu, BadOptionsAreRefused) {
  EXPECT_TRUE(is_refused(make_mesh({.scratch_bytes = -1}), {}, ErrorCode::invalid_argument, {"scratch_bytes is -1"}));
}

// Loading binds every function that meshckpt calls, so this checks their names against NVIDIA's own libraries.
TEST(WithoutGpu, TheRealLibrariesHaveEveryFunction) {
  if (cuda_version().empty()) GTEST_SKIP() << "This build has no CUDA.";
  EXPECT_TRUE(fails(ErrorCode::unsupported, Gpu::count, {"cudaGetDeviceCount failed"}));
  EXPECT_EQ(error_of(internal::Nccl::load).has_value(), nccl_version().empty());
}

}  // namespace
}  // namespace meshckpt::test
