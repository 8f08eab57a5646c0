#include <csignal>
#include <thread>

#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

using namespace std::chrono_literals;

class Preemption : public RunTest {
 protected:
  [[nodiscard]] CheckpointerOptions never_saving(int lag = 1) const {
    return {.dir = dir, .save_policy = at_steps({}), .handle_signals = true, .agreement_lag = lag};
  }

  /// A training loop of skewed ranks that make no other MPI calls. `warn` runs on the last rank, during `warned_step`.
  std::int64_t train_until_preempted(Checkpointer& checkpointer, std::int64_t warned_step,
                                     const std::function<void()>& warn) {
    std::int64_t step = warned_step - 3;
    while (step < warned_step + 10 && !checkpointer.preempted()) {
      train_to(++step);
      if (step % ranks() == rank()) std::this_thread::sleep_for(10ms);
      if (step == warned_step && rank() == ranks() - 1) warn();
      const bool saved = checkpointer.save(step, state);
      EXPECT_EQ(saved, checkpointer.preempted());
    }
    EXPECT_TRUE(stored_whole(step));
    return step;
  }
};

void foreign_handler(int /*number*/) {}

TEST_F(Preemption, ASignalOnOneRankSavesOneStepOnAllAfterTheLag) {
  std::int64_t warned_step = 0;
  for (const auto& [number, lag] : {std::pair(SIGUSR1, 1), {SIGTERM, 1}, {SIGUSR1, 0}, {SIGTERM, 3}}) {
    warned_step += 100;
    Checkpointer checkpointer(mesh, never_saving(lag));
    // Other hosts may have the note of the round before in their caches.
    on_rank_zero([&] { EXPECT_FALSE(std::filesystem::exists(dir / ".preempted")); });
    EXPECT_EQ(train_until_preempted(checkpointer, warned_step, [number = number] { std::raise(number); }),
              warned_step + lag);
    const std::string note = step_path(warned_step + lag).filename().string() + "\n";
    on_rank_zero([&] { EXPECT_EQ(read_file(dir / ".preempted"), note); });
  }
}

TEST_F(Preemption, ARequestIsAnsweredOnce) {
  Checkpointer checkpointer(mesh, {.dir = dir, .save_policy = at_steps({}), .background = false});
  EXPECT_EQ(train_until_preempted(checkpointer, 3, [&] { checkpointer.request_preemption(); }), 4);
  EXPECT_EQ(offer(checkpointer, {5, 6, 7}), Steps{});
  EXPECT_TRUE(checkpointer.preempted());
}

TEST_F(Preemption, ADeadlineOnOneRank) {
  const auto now = std::chrono::system_clock::now();
  Checkpointer checkpointer(mesh,
                            {.dir = dir, .save_policy = at_steps({}), .preempt_at = rank() == 0 ? now : now + 1h});
  EXPECT_EQ(offer(checkpointer, count_up(1, 6)), (Steps{2}));
  EXPECT_TRUE(checkpointer.preempted());
}

TEST_F(Preemption, AStepThatIsSavedAnywayAnswersAtOnce) {
  Checkpointer checkpointer(mesh, {.dir = dir});
  offer(checkpointer, {1});
  if (rank() == 0) checkpointer.request_preemption();
  offer(checkpointer, {2});
  EXPECT_TRUE(checkpointer.preempted());
  EXPECT_TRUE(stored_whole(2));
}

TEST_F(Preemption, WhatAPollLearnsIsAnsweredByTheNextSaveEvenOfTheSameStep) {
  Checkpointer checkpointer(mesh, {.dir = dir});
  offer(checkpointer, {1});
  if (rank() == 0) checkpointer.request_preemption();
  checkpointer.poll();
  checkpointer.poll();
  EXPECT_FALSE(checkpointer.preempted());
  EXPECT_FALSE(checkpointer.save(1, state));
  EXPECT_TRUE(checkpointer.preempted());
  EXPECT_TRUE(stored_whole(1));
}

TEST_F(Preemption, AFailedSaveLeavesItUnanswered) {
  Checkpointer checkpointer(mesh, never_saving(0));
  checkpointer.request_preemption();
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::callback, [&] { checkpointer.save(1, state, {.progress = fail_on_last_rank()}); }));
  EXPECT_FALSE(checkpointer.preempted());
  EXPECT_FALSE(std::filesystem::exists(dir / ".preempted"));
  barrier();
  EXPECT_EQ(offer(checkpointer, {2}), (Steps{2}));
  EXPECT_TRUE(checkpointer.preempted());
}

TEST_F(Preemption, HandlersAreInstalledOnlyOnRequestAndPutBack) {
  const auto original = std::signal(SIGTERM, foreign_handler);
  Checkpointer unasked(mesh, {.dir = dir});
  EXPECT_EQ(std::signal(SIGTERM, foreign_handler), foreign_handler);
  EXPECT_FALSE(warned("SIGTERM"));
  Checkpointer(mesh, never_saving()).close();
  EXPECT_TRUE(warned("SIGTERM has displaced"));
  EXPECT_EQ(std::signal(SIGTERM, original), foreign_handler);
}

TEST_F(Preemption, ADisplacedHandlerIsInstalledAgainWithAWarning) {
  Checkpointer checkpointer(mesh, never_saving());
  const auto ours = std::signal(SIGTERM, foreign_handler);
  EXPECT_EQ(train_until_preempted(checkpointer, 3, [] { std::raise(SIGTERM); }), 4);
  EXPECT_TRUE(warned("displaced meshckpt's handler of SIGTERM"));
  checkpointer.close();
  EXPECT_NE(std::signal(SIGTERM, SIG_DFL), ours);
}

}  // namespace
}  // namespace meshckpt::test
