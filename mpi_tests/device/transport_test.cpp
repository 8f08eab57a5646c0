#include <cstdlib>
#include <limits>

#include "device/support.hpp"

namespace meshckpt::test {
namespace {

class DeviceTransports : public GpuTest {
 protected:
  /// Saves and restores, and returns what carried the save.
  static std::string round_trip(const DeviceOptions& options, const LogCallback& log = {}) {
    DeviceModel model(make_mesh(options, log));
    const SaveReport report = save(scratch() / "saved", model.state(), save_options());
    EXPECT_TRUE(model.restores(scratch() / "saved"));
    return report.transport;
  }

  static void expect_fallback(DeviceOptions options, const std::string& reason) {
    std::string logged;
    EXPECT_EQ(round_trip(options, [&](LogLevel, std::string_view message) { logged += message; }), "mpi");
    EXPECT_TRUE(rank() != 0 || logged.find(reason) != std::string::npos) << logged;
    options.transport = DeviceTransport::nccl;
    EXPECT_TRUE(fails_everywhere(ErrorCode::unsupported, [&] { round_trip(options); }, {reason}));
  }
};

TEST_F(DeviceTransports, MpiServesIfOneRankAsksForIt) {
  EXPECT_EQ(round_trip({.transport = rank() == 1 ? DeviceTransport::mpi : DeviceTransport::automatic}), "mpi");
  if (emulator() == nullptr) return;
  EXPECT_EQ(emulator()->usage().communicators_made, 0);
}

TEST_F(DeviceTransports, MpiServesARankWithTooManyPeers) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  expect_fallback({.max_nccl_peers = rank() == 1 ? 0 : 16}, "max_nccl_peers");
}

TEST_F(DeviceTransports, OnlyTheTensorWithTooManyPeersGoesThroughMpi) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  if (ranks() != 4) GTEST_SKIP() << "This test needs 4 ranks.";
  const Mesh mesh = make_mesh({.max_nccl_peers = 1});
  DeviceShard narrow(mesh, DType::float32, {200, 100}, "-, model");
  DeviceShard wide(mesh, DType::float32, {200, 100}, "-, data+model");
  State state(mesh);
  state.add("narrow", narrow.tensor());
  state.add("wide", wide.tensor());
  EXPECT_EQ(save(scratch() / "saved", state, save_options()).transport, "mpi+nccl");
  narrow.poison();
  wide.poison();
  EXPECT_EQ(restore(scratch() / "saved", state, {.readers = Readers::every_group, .stream = job_stream()}).transport,
            "mpi+nccl");
  EXPECT_TRUE(narrow.holds_pattern());
  EXPECT_TRUE(wide.holds_pattern());
}

TEST_F(DeviceTransports, MpiServesASmallExchangeUnlessNcclIsAskedFor) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  const auto save_with = [](DeviceTransport transport) {
    const DeviceModel model(Mesh(MPI_COMM_WORLD, {{"data", 1}, {"model", -1}}, {.device = {.transport = transport}}));
    return save(scratch() / "saved", model.state(), save_options());
  };
  const SaveReport report = save_with(DeviceTransport::automatic);
  EXPECT_EQ(report.transport, "mpi");
  EXPECT_EQ(report.device_bytes, 0);
  EXPECT_NE(report.settings.at("transport").reason.find("min_nccl_bytes"), std::string::npos);
  EXPECT_TRUE(emulator() == nullptr || emulator()->usage().communicators_made == 0);
  EXPECT_EQ(save_with(DeviceTransport::nccl).transport, "nccl");
}

// As a pipeline stage does. The send comes only after the calls, so the device is never idle in them.
TEST_F(DeviceTransports, AReceiveThatTheJobHasPostedEarlyHoldsUpNoCall) {
  MESHCKPT_SKIP_WITH_ONE_QUEUE();
  MESHCKPT_SKIP_WITHOUT_NCCL();
  const JobCommunicator job;
  const Mesh mesh = make_mesh({}, [](LogLevel, std::string_view) {});
  DeviceModel model(mesh, 1);
  DeviceModel restored(mesh, 2);
  const DeviceBytes own(Bytes(8, std::byte{7}));
  const DeviceBytes passed(Bytes(8, poison_byte));
  const Gpu::Owned<CUstream_st> side_stream = gpu().create_stream();
  job.pass_on(&own, &passed, job_stream());  // which connects
  gpu().wait(job_stream());
  if (emulator() != nullptr) emulator()->set_quirks({.allocations_wait = true});

  if (rank() == 1) job.pass_on(nullptr, &passed, side_stream.get());
  const SaveReport report = save(scratch() / "saved", model.state(), save_options());
  EXPECT_EQ(report.transport, "mpi");
  EXPECT_NE(report.settings.at("transport").reason.find("posted a receive early"), std::string::npos);
  Checkpointer checkpointer(mesh, {.dir = scratch() / "run"});
  checkpointer.save(1, model.state(), {.force = true, .stream = job_stream()});
  EXPECT_EQ(checkpointer.restore(restored.state(), restore_options()), 1);
  if (rank() == 0) job.pass_on(&own, nullptr, side_stream.get());
  gpu().wait(side_stream.get());
  barrier();

  EXPECT_TRUE(restored.holds_pattern(1));
  EXPECT_TRUE(restored.restores(scratch() / "saved", 1));
  EXPECT_EQ(save(scratch() / "saved", model.state(), save_options()).transport, "nccl");
}

TEST_F(DeviceTransports, NcclServesAMeshWithoutADeadline) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  const MeshOptions options = {.deadline = std::chrono::duration<double>(std::numeric_limits<double>::infinity()),
                               .device = {.transport = DeviceTransport::nccl}};
  const Mesh mesh(MPI_COMM_WORLD, {{"model", -1}}, options);
  const DeviceShard columns(mesh, DType::float32, {300, 200}, "-, model");
  State state(mesh);
  state.add("w", columns.tensor());
  EXPECT_EQ(save(scratch() / "saved", state, save_options()).transport, "nccl");
}

TEST_F(DeviceTransports, MpiServesIfNoRoundFitsTheScratchMemory) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  expect_fallback({.scratch_bytes = 100}, "scratch_bytes");
}

TEST_F(DeviceTransports, MpiServesRanksThatShareAGpu) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  if (std::getenv("NCCL_HOSTID") != nullptr) unsetenv("NCCL_HOSTID");  // NOLINT(concurrency-mt-unsafe): as SetUp does
  const Gpu& shared = Gpu::at(0);
  if (const auto ids = gather_all(shared.bus_id()); ids.front() != ids.back()) GTEST_SKIP() << "No GPU is seen by all.";
  const Mesh mesh = make_mesh();
  const Shape shape = {300, 200};
  const Layout columns = Layout::parse("-, model");
  Bytes content = pattern(DType::float32, shape, mesh.local_box(shape, columns));
  const Gpu::Owned<std::byte> memory = shared.allocate(std::ssize(content));
  shared.copy({content.data(), Memory::host}, {memory.get()}, {std::ssize(content)}, nullptr);
  State state(mesh);
  state.add("w", Tensor::sharded(DType::float32, {memory.get(), content.size(), Memory::device}, shape, columns));
  EXPECT_EQ(save(scratch() / "saved", state).transport, "mpi");

  Shard restored(mesh, DType::float32, shape, "-, model");
  restored.poison();
  State host(mesh);
  host.add("w", restored.tensor());
  restore(scratch() / "saved", host);
  EXPECT_TRUE(restored.holds_pattern());
}

TEST_F(DeviceTransports, ALentCommunicatorServesAndStaysUsable) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  const JobCommunicator job;
  EXPECT_EQ(round_trip({.nccl_comm = job.handle()}), "nccl");
  EXPECT_TRUE(emulator() == nullptr || emulator()->usage().communicators_made == 1);
  EXPECT_EQ(make_mesh({.nccl_comm = job.handle()}).device(), gpu().index());

  const DeviceBytes own(Bytes(8, std::byte(rank())));
  const DeviceBytes passed(Bytes(8, poison_byte));
  job.pass_on(&own, &passed, job_stream());
  EXPECT_EQ(passed.read(), Bytes(8, std::byte((rank() + ranks() - 1) % ranks())));
}

TEST_F(DeviceTransports, AllRanksMustLendIfOneDoes) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  const JobCommunicator job;
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument,
                               [&] { round_trip({.nccl_comm = rank() == 1 ? nullptr : job.handle()}); },
                               {"but this one does not", "rank 1"}));
}

// The double refuses a launch while another communicator has work in flight.
TEST_F(DeviceTransports, TheJobsCollectivesOnAnyStreamEndBeforeOursBegin) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  const JobCommunicator job;
  DeviceModel model(make_mesh());
  const DeviceBytes own(Bytes(8));
  const DeviceBytes passed(Bytes(8));
  const Gpu::Owned<CUstream_st> side_stream = gpu().create_stream();
  for (int pass = 0; pass < 2; ++pass) {
    gpu().wait(job_stream());
    job.pass_on(&own, &passed, side_stream.get());
    EXPECT_EQ(save(scratch() / "saved", model.state(), save_options()).transport, "nccl");
  }
  EXPECT_TRUE(model.restores(scratch() / "saved"));
}

using DeviceResources = EmulatedGpuTest;

TEST_F(DeviceResources, ScratchMemoryStaysUnderItsLimit) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  constexpr std::int64_t limit = 200'000;
  const Mesh mesh = make_mesh({.transport = DeviceTransport::nccl, .scratch_bytes = limit});
  DeviceShard large(mesh, DType::float32, {1000, 1200}, "-, model");
  State state(mesh);
  state.add("w", large.tensor());
  const std::int64_t tensors = emulator()->usage().device_bytes;
  emulator()->reset();
  save(scratch() / "saved", state, {.storage = {.block_bytes = 4096}, .stream = job_stream()});
  large.poison();
  restore(scratch() / "saved", state, restore_options());
  EXPECT_TRUE(large.holds_pattern());
  EXPECT_GT(emulator()->usage().peak_device_bytes, tensors);
  EXPECT_LE(emulator()->usage().peak_device_bytes, tensors + limit);
}

TEST_F(DeviceResources, TheReportGivesAllDeviceMemoryWhichStaysUnder512MiBWithTheMostPeers) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  const DeviceModel model(Mesh(MPI_COMM_WORLD, {{"data", 1}, {"model", -1}}, {.device = for_any_size()}));
  const std::int64_t tensors = emulator()->usage().device_bytes;
  const SaveReport report = save(scratch() / "saved", model.state(), save_options());
  const cuda_double::Usage usage = emulator()->usage();
  ASSERT_EQ(usage.nccl_peers, ranks() - 1);
  EXPECT_EQ(report.device_bytes, usage.device_bytes - tensors + usage.nccl_bytes);
  const RestoreReport restored = restore(scratch() / "saved", model.state(), restore_options());
  EXPECT_EQ(restored.device_bytes, emulator()->usage().device_bytes - tensors + usage.nccl_bytes);
  const DeviceOptions usual;
  EXPECT_LT(usage.nccl_bytes / usage.nccl_peers * usual.max_nccl_peers + usual.scratch_bytes, 512 << 20);
}

TEST_F(DeviceResources, PeersOfEarlierCallsCountTowardsTheLimit) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  if (ranks() != 4) GTEST_SKIP() << "This test needs 4 ranks.";
  const Mesh mesh = make_mesh({.transport = DeviceTransport::nccl, .max_nccl_peers = 1});
  for (const char* layout : {"-, model", "-, data"}) {
    const DeviceShard shard(mesh, DType::float32, {200, 100}, layout);
    State state(mesh);
    state.add("w", shard.tensor());
    save(scratch() / "saved", state, save_options());
  }
  EXPECT_EQ(emulator()->usage().nccl_peers, 1);
  EXPECT_EQ(emulator()->usage().communicators, 1);
}

TEST_F(DeviceResources, LaterSavesAllocateNothingAndTheMeshFreesAll) {
  const cuda_double::Usage before = emulator()->usage();
  {
    const DeviceModel model(make_mesh());
    for (int pass = 0; pass < 3; ++pass) {
      emulator()->reset();
      save(scratch() / "saved", model.state(), save_options());
    }
    EXPECT_EQ(emulator()->usage().allocations, 0);
    EXPECT_EQ(emulator()->usage().communicators_made, 0);
  }
  EXPECT_EQ(emulator()->usage().device_bytes, before.device_bytes);
  EXPECT_EQ(emulator()->usage().pinned_bytes, before.pinned_bytes);
  EXPECT_EQ(emulator()->usage().communicators, before.communicators);
}

TEST_F(DeviceResources, ChunksThatAreHeldWholeNeedNoNcclAndNoScratch) {
  const Mesh mesh = make_mesh();
  const DeviceShard rows(mesh, DType::float32, {ranks() * 32L, 1024}, "data+model, -");
  State state(mesh);
  state.add("w", rows.tensor());
  emulator()->reset();
  const SaveReport report = save(scratch() / "saved", state, save_options());
  const cuda_double::Usage usage = emulator()->usage();
  EXPECT_EQ(usage.communicators_made, 0);
  EXPECT_EQ(usage.peak_device_bytes, usage.device_bytes);
  EXPECT_EQ(usage.pinned_copy_bytes, report.storage_bytes);
}

// The caller cannot be made to abort, so this leaves the process unable to free memory: it runs alone.
TEST_F(DeviceResources, DISABLED_AFailedLentCommunicatorIsLeftToItsOwner) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  auto job = std::make_optional<JobCommunicator>();
  DeviceModel model(make_mesh({.nccl_comm = job->handle()}));
  if (rank() == 1) emulator()->inject("transfer", 3, cuda_double::Fault::error);
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::communication, [&] { save(scratch() / "saved", model.state(), save_options()); }));
  EXPECT_EQ(emulator()->usage().communicators, 1);
  job.reset();
  EXPECT_EQ(save(scratch() / "saved", model.state(), save_options()).transport, "mpi");
  EXPECT_TRUE(model.restores(scratch() / "saved"));
}

}  // namespace
}  // namespace meshckpt::test
