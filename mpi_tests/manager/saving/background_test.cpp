#include <malloc.h>

#include <numeric>
#include <stdexcept>
#include <thread>

#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

using namespace std::chrono_literals;

class Background : public RunTest {
 protected:
  [[nodiscard]] CheckpointerOptions small(bool borrow = false, std::optional<std::int64_t> cap = {}) const {
    return {
        .dir = dir, .keep_last_n = keep_all, .borrow = borrow, .max_staging_bytes = cap, .storage = small_transfers()};
  }

  /// Saves `step` while the disk stands still, and overwrites the state as soon as that is allowed.
  StepReport save_and_overwrite(const CheckpointerOptions& options, std::int64_t step) {
    Checkpointer checkpointer(mesh, options);
    Gate disk;
    train_to(step);
    EXPECT_TRUE(checkpointer.save(step, state, {.progress = disk.callback()}));
    counter = -1;
    generator.text = "changed at once";
    if (options.borrow) checkpointer.wait_until_staged();
    EXPECT_TRUE(checkpointer.staged());
    poison();
    EXPECT_NE(checkpointer.latest_step(), step);
    EXPECT_FALSE(checkpointer.poll());
    disk.open();
    checkpointer.close();
    EXPECT_TRUE(stored_whole(step));
    return checkpointer.last_report().value();
  }
};

TEST_F(Background, SavesTheOldValuesAndEachByteIsStagedOnce) {
  const StepReport report = save_and_overwrite(small(), 5);
  EXPECT_EQ(report.step, 5);
  EXPECT_EQ(sum_over_ranks(report.storage_bytes), report.bytes);
  EXPECT_GE(sum_over_ranks(report.staged_bytes), report.bytes);
  EXPECT_LE(sum_over_ranks(report.staged_bytes), report.bytes + report.bytes / 100);
  EXPECT_GT(report.stall_seconds, 0);
  EXPECT_GE(report.seconds, report.stall_seconds);
}

TEST_F(Background, BorrowedMemoryIsFreeOnceStaged) {
  save_and_overwrite(small(true), 5);
}

TEST_F(Background, ACapMakesTheSavePartlyBlocking) {
  std::int64_t step = 0;
  for (const bool borrow : {false, true}) {
    for (const std::int64_t cap : {0, 1, 30000})
      EXPECT_LE(save_and_overwrite(small(borrow, cap), ++step).staged_bytes, cap);
  }
}

TEST_F(Background, RanksMayHaveDifferentCaps) {
  save_and_overwrite(small(false, rank() == ranks() - 1 ? 20000 : 1000000), 1);
  save_and_overwrite(small(true, rank() == 0 ? 0 : 1000000), 2);
}

TEST_F(Background, WaitingUntilStagedNeedsNoOtherRank) {
  Checkpointer checkpointer(mesh, small(true));
  offer(checkpointer, {1});
  for (int turn = 0; turn < ranks(); ++turn) {
    if (turn == rank()) checkpointer.wait_until_staged();
    barrier();
  }
  checkpointer.close();
  EXPECT_TRUE(stored_whole(1));
}

TEST_F(Background, StagingMemoryIsReusedWhenTheStateChangesShapeAndPlace) {
  Checkpointer checkpointer(mesh, small());
  std::int64_t step = 0;
  for (const std::int64_t height : {100, 300, 20, 20}) {
    Shard shard(mesh, DType::float32, {height, 190}, "-, data+model", ++step);
    const State changed = State(mesh).add("w", shard.tensor());
    checkpointer.save(step, changed);
    shard.poison();
    EXPECT_EQ(checkpointer.restore(changed), step);
    EXPECT_TRUE(shard.holds_pattern(step));
  }
}

TEST_F(Background, StridedAndNarrowedTensorsAndAnIdleRank) {
  std::vector<float> values(std::size_t{150} * 250);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
  const std::vector<float> expected = values;
  State sparse(mesh);
  const Tensor transposed = Tensor::pieces(DType::float32, {250, 150}, {{Box::whole({250, 150}), values, {1, 250}}});
  if (rank() != 1) sparse.add("w", transposed.stored_as(DType::bfloat16));
  Checkpointer checkpointer(mesh, small());
  checkpointer.save(1, sparse);
  if (rank() != 1) std::ranges::fill(values, -1.0F);
  EXPECT_EQ(checkpointer.restore(sparse), 1);
  EXPECT_TRUE(values == expected);
}

TEST_F(Background, ABlockingSaveIsDurableOnReturnWithEitherWriter) {
  std::int64_t step = 0;
  for (const Writer writer : {Writer::automatic, Writer::collective, Writer::direct}) {
    Checkpointer checkpointer(mesh, {.dir = dir, .background = false, .writer = writer});
    offer(checkpointer, {++step});
    EXPECT_EQ(checkpointer.last_report().value().staged_bytes, 0);
    EXPECT_TRUE(stored_whole(step));
  }
}

TEST_F(Background, PollingAloneCommits) {
  Checkpointer checkpointer(mesh, small());
  offer(checkpointer, {1});
  poll_until_idle(checkpointer);
  EXPECT_EQ(checkpointer.last_report().value().step, 1);
  EXPECT_TRUE(stored_whole(1));
}

TEST_F(Background, WithThreadsItCommitsWithoutAnotherCall) {
  int level = 0;
  MPI_Query_thread(&level);
  if (level != MPI_THREAD_MULTIPLE) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  Checkpointer checkpointer(mesh, small());
  offer(checkpointer, {1});
  EXPECT_EQ(checkpointer.wait_for_step(std::nullopt, 60s), 1);
}

TEST_F(Background, AFailureComesFromTheSameLaterCallAndTheStepCanBeSavedAgain) {
  Checkpointer checkpointer(mesh, {.dir = dir, .save_policy = at_steps({1})});
  checkpointer.save(1, state, {.progress = fail_on_last_rank()});
  std::int64_t step = 1;
  const auto train_on = [&] {
    for (;; std::this_thread::sleep_for(rank() * 1ms)) checkpointer.save(++step, state);
  };
  EXPECT_TRUE(fails_everywhere(ErrorCode::callback, train_on, {"on fire", "step_00000001"}));
  EXPECT_EQ(gather_all(std::to_string(step)), std::vector<std::string>(ranks(), std::to_string(step)));
  EXPECT_EQ(checkpointer.last_report(), std::nullopt);

  EXPECT_EQ(offer(checkpointer, {1}), (Steps{1}));
  checkpointer.close();
  EXPECT_EQ(visible_names(), std::vector<std::string>{"step_00000001"});
  EXPECT_TRUE(stored_whole(1));
}

TEST_F(Background, EveryCallThatWaitsThrowsTheFailureOnce) {
  Checkpointer checkpointer(mesh, small());
  offer(checkpointer, {1});
  const std::vector<std::function<void()>> calls = {
      [&] { checkpointer.save(3, state); }, [&] { poll_until_idle(checkpointer); }, [&] { checkpointer.wait(); },
      [&] { checkpointer.restore(state); }, [&] { checkpointer.roll_back(1); },     [&] { checkpointer.close(); }};
  for (const auto& call : calls) {
    EXPECT_TRUE(checkpointer.save(2, state, {.progress = fail_on_last_rank()}));
    EXPECT_TRUE(fails_everywhere(ErrorCode::callback, call, {"on fire"}));
  }
  checkpointer.close();
  EXPECT_EQ(visible_names(), std::vector<std::string>{"step_00000001"});
}

TEST_F(Background, AFailureInTheBlockingPartIsThrownAndLeavesNothing) {
  Checkpointer checkpointer(mesh, small(false, 0));
  const auto save = [&] { checkpointer.save(1, state, {.progress = fail_on_last_rank()}), checkpointer.wait(); };
  EXPECT_TRUE(fails_everywhere(ErrorCode::callback, save));
  EXPECT_TRUE(visible_names().empty());
  EXPECT_EQ(offer(checkpointer, {1}), (Steps{1}));
}

TEST_F(Background, TheDestructorFinishesTheSaveAndLogsAFailure) {
  train_to(1);
  Checkpointer(mesh, small()).save(1, state);
  EXPECT_TRUE(stored_whole(1));
  Checkpointer(mesh, small()).save(2, state, {.progress = fail_on_last_rank()});
  EXPECT_TRUE(rank() != 0 || warned("on fire"));
}

TEST_F(Background, AnUnwindingRankWaitsForNobody) {
  std::optional<Checkpointer> held;
  try {
    Checkpointer checkpointer(mesh, small(true));
    offer(checkpointer, {1});
    poll_until_idle(checkpointer);
    if (rank() == 0) throw std::runtime_error("only here");
    held = std::move(checkpointer);
  } catch (const std::runtime_error&) {
    EXPECT_EQ(rank(), 0);
  }
  barrier();
  if (held) held->abandon();
  EXPECT_TRUE(stored_whole(1));
}

TEST_F(Background, TheNextWriterFinishesASaveThatAllRanksAbandoned) {
  const auto slow_disk = [](const Progress&) { std::this_thread::sleep_for(5ms); };
  for (const std::int64_t step : {1, 2}) {
    Checkpointer failing(mesh, small());
    train_to(step);
    failing.save(step, state, {.progress = slow_disk});
    failing.abandon();
    poison();
    EXPECT_EQ(Checkpointer(mesh, small()).restore(state), step);
    EXPECT_TRUE(holds(step));
  }
}

TEST_F(Background, AnAbandonedSaveNoLongerCallsTheLog) {
  const auto messages = std::make_shared<std::atomic<int>>(0);
  const Mesh logged =
      mesh_of(MPI_COMM_WORLD, {{"x", -1}}, {.log = [messages](LogLevel, std::string_view) { ++*messages; }});
  write_run({1});
  Checkpointer failing(logged, {.dir = dir, .keep_last_n = 1});
  failing.save(2, State(logged).add("counter", &counter));
  failing.abandon();
  const int before = *messages;
  EXPECT_EQ(Checkpointer(mesh, {.dir = dir}).latest_step(), 2);
  EXPECT_EQ(*messages, before);
}

TEST_F(Background, TheCallerRunsItsOwnCollectivesAndSavesMeanwhile) {
  Checkpointer checkpointer(mesh, small());
  Gate disk;
  train_to(1);
  checkpointer.save(1, state, {.progress = disk.callback()});
  train_to(2);
  save(scratch() / "other", state);
  disk.open();
  for (int i = 0; i < 20; ++i) EXPECT_EQ(sum_over_ranks(1), ranks());
  poison();
  EXPECT_EQ(checkpointer.restore(state), 1);
  EXPECT_TRUE(holds(1));
}

TEST_F(Background, AHundredSavesToASlowDiskLeaveMemoryAndDescriptorsFlat) {
  if (ranks() == 4) GTEST_SKIP() << "the same paths as on 3 ranks";
  Checkpointer checkpointer(mesh, {.dir = dir});
  const auto save_range = [&](std::int64_t begin, std::int64_t end) {
    for (const std::int64_t step : count_up(begin, end)) {
      checkpointer.save(step, state, {.progress = [](const Progress&) { std::this_thread::sleep_for(200us); }});
    }
    checkpointer.wait();
    const auto heap = mallinfo2();
    return std::pair(heap.uordblks + heap.hblkhd, list_directory("/proc/self/fd").size());
  };
  const auto [bytes_before, descriptors_before] = save_range(0, 10);
  const auto [bytes_after, descriptors_after] = save_range(10, 100);
  EXPECT_LE(bytes_after, bytes_before + std::size_t{256} * 1024);
  EXPECT_EQ(descriptors_after, descriptors_before);
}

}  // namespace
}  // namespace meshckpt::test
