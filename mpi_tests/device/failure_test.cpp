#include "device/support.hpp"

namespace meshckpt::test {
namespace {

using cuda_double::Fault;
using Seconds = std::chrono::duration<double>;
using namespace std::chrono_literals;

class DeviceFailures : public EmulatedGpuTest {
 protected:
  /// Collective. Has rank 1 meet the fault in `work`, which must then fail alike on all ranks. False if it was not met.
  static bool meets(const std::string& function, int successes, Fault fault, const std::function<void()>& work) {
    SCOPED_TRACE(function + " after " + std::to_string(successes));
    if (rank() == 1) emulator()->inject(function, successes, fault);
    const std::optional<Error> error = error_of(work);
    const bool was_met = sum_over_ranks(emulator()->fault_was_met() ? 1 : 0) > 0;
    emulator()->reset();
    const auto throw_again = [&] {
      if (error) throw Error(*error);
    };
    if (was_met) {
      const ErrorCode code = function.starts_with("cu") ? ErrorCode::device : ErrorCode::communication;
      EXPECT_TRUE(fails_everywhere(code, throw_again, {"an injected failure", "on rank 1"}));
    } else {
      EXPECT_FALSE(error) << error->what();
    }
    return was_met;
  }

  /// One on which MPI does not take over.
  static Mesh nccl_mesh() { return make_mesh({.transport = DeviceTransport::nccl}); }

  /// Collective. After `spoil` on rank 1, saves and restores must work through MPI, and say why.
  void expect_mpi_takes_over(const std::function<void()>& spoil, const std::string& cause, Seconds deadline = 2min) {
    SCOPED_TRACE(cause);
    std::string warnings;
    const auto log = [&](LogLevel level, std::string_view text) { warnings += level == LogLevel::warning ? text : ""; };
    DeviceModel model(Mesh(MPI_COMM_WORLD, {{"data", 1}, {"model", -1}}, {deadline, log, for_any_size()}));
    emulator()->reset();
    if (rank() == 1) spoil();
    const SaveReport report = save(path_, model.state(), save_options());
    EXPECT_EQ(report.transport, "mpi");
    EXPECT_EQ(report.device_bytes, 0);
    EXPECT_NE(report.settings.at("transport").reason.find(cause), std::string::npos);
    EXPECT_TRUE(rank() != 0 || warnings.find(cause) != std::string::npos) << warnings;
    EXPECT_EQ(emulator()->usage().communicators, 0);
    emulator()->reset();
    EXPECT_TRUE(model.restores(path_));
    EXPECT_EQ(emulator()->usage().communicators_made, 0);
  }

  /// Every call but those that pin or free, whose failure is only printed.
  static std::vector<std::string> checked_calls() {
    return {"cuPointerGetAttributes",
            "cudaDeviceSynchronize",
            "cudaDeviceGetPCIBusId",
            "cudaMalloc",
            "cudaMemGetInfo",
            "cudaStreamCreateWithFlags",
            "cudaEventCreateWithFlags",
            "cudaEventRecord",
            "cudaStreamWaitEvent",
            "cudaEventQuery",
            "cudaEventSynchronize",
            "cudaMemcpyAsync",
            "cudaMemcpy2DAsync",
            "ncclCommInitRankConfig",
            "ncclCommGetAsyncError",
            "ncclGroupStart",
            "ncclSend",
            "ncclRecv",
            "ncclGroupEnd",
            "transfer"};
  }

  std::filesystem::path path_ = scratch() / "saved";
};

TEST_F(DeviceFailures, AnyFailedCallOfASaveFailsAllRanksAndTheNextSaveWorks) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  for (const std::string& function : checked_calls()) {
    DeviceModel model(nccl_mesh());
    const auto work = [&] { save(path_, model.state(), save_options()); };
    EXPECT_TRUE(meets(function, 0, Fault::error, work)) << function;
    EXPECT_EQ(list_directory(scratch()), std::vector<std::string>{});
    barrier();
    if (meets(function, 7, Fault::error, work)) work();
    EXPECT_TRUE(model.restores(path_)) << function;
    on_rank_zero([&] { std::filesystem::remove_all(path_); });
  }
}

TEST_F(DeviceFailures, AnyFailedCallOfARestoreFailsAllRanksAndTheNextRestoreWorks) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  save(path_, DeviceModel(make_mesh()).state(), save_options());
  for (const std::string& function : checked_calls()) {
    DeviceModel model(nccl_mesh());
    for (const int successes : {0, 2}) {
      meets(function, successes, Fault::error, [&] { restore(path_, model.state(), restore_options()); });
    }
    EXPECT_TRUE(model.restores(path_)) << function;
  }
}

TEST_F(DeviceFailures, AFailedCopyFailsAllRanksWithoutNcclToo) {
  DeviceModel model(make_mesh({.transport = DeviceTransport::mpi}));
  save(path_, model.state(), save_options());
  for (const char* function : {"cudaMemcpyAsync", "cudaEventSynchronize"}) {
    emulator()->set_quirks({.refuses_batches = true});
    EXPECT_TRUE(meets(function, 4, Fault::error, [&] { save(path_, model.state(), save_options()); }));
    EXPECT_TRUE(meets(function, 1, Fault::error, [&] { restore(path_, model.state(), restore_options()); }));
    EXPECT_TRUE(model.restores(path_));
  }
  EXPECT_EQ(meets("cuMemcpyBatchAsync", 0, Fault::error, [&] { save(path_, model.state(), save_options()); }),
            cuda_version() >= "13");
}

TEST_F(DeviceFailures, ALostContextFailsAllRanksAndKeepsTheOldCheckpoint) {
  DeviceModel model(make_mesh());
  save(path_, model.state(), save_options());
  model.fill(1);
  EXPECT_TRUE(meets("cudaMemcpyAsync", 6, Fault::sticky, [&] { save(path_, model.state(), save_options()); }));
  EXPECT_TRUE(model.restores(path_, 0));
}

TEST_F(DeviceFailures, HostTensorsAreSavedThoughTheGpuHasFailed) {
  const Mesh mesh = make_mesh();
  Shard host(mesh, DType::float32, {64, 64}, "-, model");
  State state(mesh);
  state.add("w", host.tensor());
  emulator()->inject("cuPointerGetAttributes", 0, Fault::sticky);
  EXPECT_EQ(save(path_, state).bytes, 64 * 64 * 4);
  EXPECT_TRUE(emulator()->fault_was_met());
}

TEST_F(DeviceFailures, MpiTakesOverWhereNcclCannotStart) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  expect_mpi_takes_over([] { emulator()->set_free_device_bytes(0); }, "cudaMalloc");
  expect_mpi_takes_over([] { emulator()->set_free_device_bytes(13 << 20); }, "out of memory");
  expect_mpi_takes_over([] { emulator()->inject("ncclCommInitRankConfig", 0, Fault::error); }, "ncclCommInit");
  expect_mpi_takes_over([] { emulator()->inject("connect", 0, Fault::error); }, "ncclGroupEnd");
  expect_mpi_takes_over([] { emulator()->inject("transfer", 0, Fault::error); }, "on rank 1");
  expect_mpi_takes_over([] { emulator()->inject("join", 0, Fault::hang); }, "has not answered", 12s);
}

TEST_F(DeviceFailures, MemoryThatCannotBePinnedServesUnpinned) {
  for (const int successes : {0, 1, 2}) {
    std::string warnings;
    const Mesh mesh = make_mesh({}, [&](LogLevel, std::string_view text) { warnings += text; });
    DeviceModel model(mesh);
    Checkpointer checkpointer(mesh, {.dir = scratch() / std::to_string(successes)});
    emulator()->inject("cudaHostRegister", successes, Fault::error);
    checkpointer.save(1, model.state(), {.force = true, .stream = job_stream()});
    checkpointer.wait();
    EXPECT_NE(warnings.find("cannot be pinned: cudaHostRegister failed"), std::string::npos) << warnings;

    emulator()->inject("cudaDeviceSynchronize", 0, Fault::error);
    checkpointer.save(2, model.state(), {.force = true, .stream = job_stream()});
    checkpointer.wait();
    EXPECT_FALSE(emulator()->fault_was_met()) << "a later save must not wait for the device to try again";
    emulator()->reset();
    EXPECT_TRUE(model.restores(checkpointer.path(2)));
  }
}

// What is queued behind the failed transfer never runs, and MPI's rounds for the cast tensor go on after it.
TEST_F(DeviceFailures, AFailedTransferHangsNoRankThatHasOneHardwareQueue) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  const Mesh mesh = nccl_mesh();
  DeviceModel model(mesh);
  const DeviceShard cast(mesh, DType::float32, {100, 90}, "-, model");
  const DeviceShard narrow_rows(mesh, DType::uint8, {3000, 12}, "-, model");
  State state = model.state();
  state.add("narrow", narrow_rows.tensor());
  state.add("cast", cast.tensor().stored_as(DType::bfloat16).frozen());  // frozen tensors come last
  save(path_, state, save_options());
  const std::vector<std::function<void()>> calls = {
      [&] { save(path_, state, save_options()); },
      [&] { restore(path_, state, {.validation = Validation::exact_up_to_dtype, .stream = job_stream()}); }};
  for (const auto& call : calls) {
    for (const char* function : {"transfer", "ncclSend"}) {
      for (const int successes : {1, 2, 3}) {
        emulator()->set_quirks({.one_queue = true, .allocations_wait = true});
        EXPECT_TRUE(meets(function, successes, Fault::error, call));
      }
    }
  }
  model.poison();
  calls.back()();
  EXPECT_TRUE(model.holds_pattern());
}

TEST_F(DeviceFailures, AFullDeviceFailsAllRanksThatMustUseNcclAndSaysWhatToDo) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  const DeviceModel model(nccl_mesh());
  const DeviceModel frugal(make_mesh({.transport = DeviceTransport::mpi}));
  if (rank() == 2) emulator()->set_free_device_bytes(0);
  EXPECT_TRUE(fails_everywhere(ErrorCode::out_of_memory, [&] { save(path_, model.state(), save_options()); },
                               {"cudaMalloc", "scratch_bytes", "on rank 2"}));
  EXPECT_EQ(save(path_, frugal.state(), save_options()).transport, "mpi");
}

TEST_F(DeviceFailures, ADamagedBlockLeavesTheCommunicatorInUse) {
  MESHCKPT_SKIP_WITHOUT_NCCL();
  DeviceModel model(make_mesh());
  save(path_, model.state(), save_options());
  save(scratch() / "damaged", model.state(), save_options());
  on_rank_zero([&] { flip_bit(scratch() / "damaged" / "state.h5", 200'000); });
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::corrupt, [&] { restore(scratch() / "damaged", model.state(), restore_options()); }));
  EXPECT_TRUE(model.restores(path_));
  EXPECT_EQ(emulator()->usage().communicators_made, 1);
}

TEST_F(DeviceFailures, TheDoubleTurnsAMissingSynchronisationIntoWrongBytes) {
  DeviceModel model(make_mesh({.transport = DeviceTransport::mpi}, [](LogLevel, std::string_view) {}));
  save(path_, model.state(), save_options());  // which pins memory, and so waits for the whole device
  for (const char* function : {"cudaStreamWaitEvent", "cudaEventSynchronize"}) {
    emulator()->set_quirks({});
    model.poison();
    gpu().wait(job_stream());
    model.fill(0);
    emulator()->inject(function, 0, Fault::ignored);
    save(path_, model.state(), save_options());
    emulator()->reset();
    gpu().wait_until_idle();
    EXPECT_FALSE(model.restores(path_)) << function;
  }
}

// It ends the process, so it runs alone.
TEST_F(DeviceFailures, DISABLED_AStuckTransferEndsTheJobAtTheDeadline) {
  const DeviceModel model(
      Mesh(MPI_COMM_WORLD, {{"data", 1}, {"model", -1}}, {.deadline = 3s, .device = for_any_size()}));
  if (rank() == 1) emulator()->inject("transfer", 3, Fault::hang);
  save(path_, model.state(), save_options());
  FAIL() << "the save returned";
}

}  // namespace
}  // namespace meshckpt::test
