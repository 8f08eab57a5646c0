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
  EXPECT_TRUE(is_refused(make_mesh(), both, ErrorCode::invalid_argument, {"w1", "one rank per device"}));
  EXPECT_TRUE(is_refused(make_mesh({.device = 1}), both, ErrorCode::invalid_argument, {"w0", "name device 1"}));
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
