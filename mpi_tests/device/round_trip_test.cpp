#include <cstdlib>
#include <list>

#include "device/support.hpp"
#include "round_trips/round_trips.hpp"

namespace meshckpt::test {
namespace {

using DeviceRoundTrip = GpuTest;

/// Floats that equal their row-major position in a matrix.
Bytes positions(const Shape& shape, const Box& box) {
  std::vector<float> values;
  for (std::int64_t i = 0; i < box.size(); ++i) {
    const std::int64_t position = (box.start[0] + i / box.shape[1]) * shape[1] + box.start[1] + i % box.shape[1];
    values.push_back(static_cast<float>(position));
  }
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

// scripts/suites/gpu sets MESHCKPT_TEST_KEEP, and reads the checkpoint with h5py.
TEST_F(DeviceRoundTrip, ShardsOfTwoByTwoDevicesRestoreOntoThree) {
  if (ranks() != 4) GTEST_SKIP() << "This test needs 4 ranks.";
  const char* kept = std::getenv("MESHCKPT_TEST_KEEP");  // NOLINT(concurrency-mt-unsafe): no thread sets it
  const std::filesystem::path path = kept != nullptr ? kept : scratch() / "saved";
  const Shape shape = {1500, 1001};
  {
    const Mesh mesh = make_mesh();
    const Layout columns = Layout::parse("-, model");
    const DeviceBytes shard(positions(shape, mesh.local_box(shape, columns)));
    State state(mesh);
    state.add("w", Tensor::sharded(DType::float32, shard.buffer(), shape, columns));
    const SaveReport report = save(
        path, state, {.writer = Writer::collective, .storage = {.transfer_bytes = 1 << 20}, .stream = job_stream()});
    EXPECT_EQ(report.transport, device_transport());
    EXPECT_EQ(report.writer, "collective");
    EXPECT_GT(report.storage_bytes, 0);
    if (emulator() != nullptr && device_transport() == "nccl") {
      // One peer, its partner in the replica group, and one byte more to connect to it.
      EXPECT_EQ(emulator()->usage().nccl_peers, 1);
      EXPECT_EQ(emulator()->usage().nccl_sent_bytes, report.sent_bytes + 1);
      EXPECT_EQ(emulator()->usage().pageable_copy_bytes, 0);
    }
  }

  MPI_Comm three = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank() < 3 ? 0 : MPI_UNDEFINED, 0, &three);
  if (three == MPI_COMM_NULL) return;
  const Mesh mesh(three, {{"model", 3}}, {.device = for_any_size()});
  MPI_Comm_free(&three);
  const Layout columns = Layout::parse("-, model");
  const Bytes expected = positions(shape, mesh.local_box(shape, columns));
  const DeviceBytes shard(Bytes(expected.size(), poison_byte));
  State state(mesh);
  state.add("w", Tensor::sharded(DType::float32, shard.buffer(), shape, columns));
  EXPECT_EQ(restore(path, state, restore_options()).transport, device_transport());
  EXPECT_TRUE(same_bits(shard.read(), expected));
}

TEST_F(DeviceRoundTrip, BothWritersWaitForTheCallersStream) {
  DeviceModel model(make_mesh());
  std::uint64_t seed = 0;
  for (const Writer writer : {Writer::collective, Writer::direct}) {
    model.fill(++seed);
    save(scratch() / "saved", model.state(), save_options(writer));
    EXPECT_TRUE(model.restores(scratch() / "saved", seed));
  }
}

TEST_F(DeviceRoundTrip, TheTestsStreamIsHeldLongEnoughToShowAMissingWait) {
  MESHCKPT_SKIP_WITH_ONE_QUEUE();
  DeviceBytes device(Bytes(8, std::byte{1}));
  const Gpu::Owned<std::byte> seen = gpu().allocate_pinned(8);
  const Gpu::Owned<CUstream_st> other_stream = gpu().create_stream();
  gpu().wait(job_stream());
  device.write(Bytes(8, std::byte{2}));
  gpu().copy({device.data()}, {seen.get(), Memory::host}, {8}, other_stream.get());
  gpu().wait(other_stream.get());
  EXPECT_EQ(*seen, std::byte{1});
}

TEST_F(DeviceRoundTrip, AMixedStateRestoresWithHostAndDeviceSwapped) {
  const Mesh mesh = make_mesh();
  Shard host(mesh, DType::float32, {100, 90}, "-, model", 1);
  DeviceShard device(mesh, DType::float32, {100, 90}, "-, model", 2);
  State state(mesh);
  state.add("a", host.tensor());
  state.add("b", device.tensor());
  const std::string transport = save(scratch() / "saved", state, save_options()).transport;
  EXPECT_EQ(transport, device_transport() == "nccl" ? "mpi+nccl" : "mpi");

  State swapped(mesh);
  swapped.add("a", device.tensor());
  swapped.add("b", host.tensor());
  restore(scratch() / "saved", swapped, restore_options());
  EXPECT_TRUE(device.holds_pattern(1));
  EXPECT_TRUE(host.holds_pattern(2));
}

TEST_F(DeviceRoundTrip, OneTensorMayBeOnADeviceOnSomeRanksOnly) {
  const Mesh mesh = make_mesh();
  Shard host(mesh, DType::int32, {100, 90}, "-, model");
  DeviceShard device(mesh, DType::int32, {100, 90}, "-, model");
  State state(mesh);
  state.add("w", rank() == 0 ? host.tensor() : device.tensor());
  EXPECT_EQ(save(scratch() / "saved", state, save_options()).transport, "mpi");
  host.poison();
  device.poison();
  restore(scratch() / "saved", state, restore_options());
  EXPECT_TRUE(rank() == 0 ? host.holds_pattern() : device.holds_pattern());
}

TEST_F(DeviceRoundTrip, NcclCarriesWhatOneReplicaGroupReadToTheOthers) {
  const Mesh mesh(MPI_COMM_WORLD, {{"data", -1}, {"model", 1}}, {.device = for_any_size()});
  DeviceModel model(mesh);
  save(scratch() / "saved", model.state(), save_options());
  for (const Readers readers : {Readers::shared, Readers::first_group}) {
    model.poison();
    const RestoreReport report = restore(scratch() / "saved", model.state(),
                                         {.readers = readers, .replica_axis = "data", .stream = job_stream()});
    EXPECT_TRUE(model.holds_pattern());
    EXPECT_EQ(report.transport, device_transport());
    EXPECT_EQ(sum_over_ranks(report.storage_bytes), report.bytes);
    EXPECT_TRUE(readers == Readers::shared || rank() == 0 || report.storage_bytes == 0);
  }
}

// Also run on 20 ranks, which are more than a rank may have peers.
TEST_F(DeviceRoundTrip, NcclRestoresAnyNumberOfTwins) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  for (const int model_size : {1, ranks() % 2 == 0 ? 2 : 1}) {
    const DeviceOptions few_peers = {.transport = DeviceTransport::nccl, .max_nccl_peers = model_size == 1 ? 3 : 7};
    const Mesh mesh(MPI_COMM_WORLD, {{"data", -1}, {"model", model_size}}, {.device = few_peers});
    DeviceShard whole(mesh, DType::float32, {400, 300}, "-, -");
    DeviceShard columns(mesh, DType::float32, {400, 300}, "-, model");
    State state(mesh);
    state.add("whole", whole.tensor());
    state.add("columns", columns.tensor());
    save(scratch() / "saved", state, save_options());
    whole.poison();
    columns.poison();
    const RestoreReport report = restore(scratch() / "saved", state, restore_options());
    EXPECT_EQ(report.transport, "nccl");
    EXPECT_EQ(sum_over_ranks(report.storage_bytes), report.bytes);
    EXPECT_TRUE(whole.holds_pattern());
    EXPECT_TRUE(columns.holds_pattern());
  }
}

TEST_F(DeviceRoundTrip, TwinsThatDifferAreFound) {
  const Mesh mesh = make_mesh();
  const DeviceShard same(mesh, DType::float32, {40}, "-");
  const DeviceShard differs(mesh, DType::float32, {40}, "-", rank() == 1 ? 1 : 0);
  State state(mesh);
  state.add("alike", same.tensor());
  state.add("statistics", differs.tensor());
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::invalid_argument,
                       [&] { save(scratch() / "saved", state, {.check_replicas = true, .stream = job_stream()}); },
                       {"statistics  differs"}));
}

/// Uploads are only queued, on the default stream, which saves and restores must follow unless told otherwise.
class DeviceProperty : public GpuTest {
 protected:
  TestMemory memory() {
    const auto copy = [this](void* to, const void* from, std::size_t size) {
      const auto* source = static_cast<const std::byte*>(from);
      const internal::Extent extent = {static_cast<std::int64_t>(size)};
      if (Gpu::locate(to)) {
        std::byte* kept = uploads_.emplace_back(source, source + size).data();
        return gpu().copy({kept, Memory::host}, {static_cast<std::byte*>(to)}, extent, nullptr);
      }
      gpu().copy({const_cast<std::byte*>(source)}, {static_cast<std::byte*>(to), Memory::host}, extent, nullptr);
      gpu().wait(Gpu::Stream{});
      uploads_.clear();
    };
    const auto allocate = [](std::size_t bytes) { return gpu().allocate(static_cast<std::int64_t>(bytes)); };
    return {Memory::device, allocate, copy, for_any_size()};
  }

  static void expect_nccl_was_used() {
    if (emulator() == nullptr || device_transport() != "nccl") return;
    EXPECT_GT(sum_over_ranks(emulator()->usage().nccl_sent_bytes), 10000);
  }

 private:
  std::list<Bytes> uploads_;
};

TEST_F(DeviceProperty, AnyMeshRestoresWhatTheCollectiveWriterSaved) {
  EXPECT_TRUE(check_round_trips(Writer::collective, 30, memory()));
  expect_nccl_was_used();
}

TEST_F(DeviceProperty, AnyMeshRestoresWhatTheDirectWriterSaved) {
  EXPECT_TRUE(check_round_trips(Writer::direct, 30, memory()));
  expect_nccl_was_used();
}

TEST_F(DeviceProperty, AnyMeshRestoresWhatTheHostsThatAreLeftHave) {
  EXPECT_TRUE(check_local_round_trips(10, memory()));
}

}  // namespace
}  // namespace meshckpt::test
