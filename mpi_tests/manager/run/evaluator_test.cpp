#include <thread>

#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

using namespace std::chrono_literals;

class Evaluator : public RunTest {
 protected:
  [[nodiscard]] Checkpointer open() const { return {mesh, {.dir = dir, .keep_last_n = 1, .read_only = true}}; }

  /// Deletes step 2 as retention would, just after the evaluator has chosen it.
  State lose_step_two(const std::filesystem::path& path) {
    if (path == step_path(2)) on_rank_zero([&] { std::filesystem::rename(path, dir / ".trash-aaaaaaaaaaaaaaaa"); });
    return state;
  }
};

TEST_F(Evaluator, ChangesNothingAndLeavesTheWriterInCharge) {
  Checkpointer writer(mesh, {.dir = dir, .keep_last_n = keep_all, .background = false});
  offer(writer, {1, 2, 3});
  damage(3);
  on_rank_zero([&] { std::filesystem::create_directory(dir / "step_00000009.partial-aaaaaaaaaaaaaaaa"); });
  const auto before = list_directory(dir);

  Checkpointer evaluator = open();
  EXPECT_EQ(evaluator.restore(state), 2);
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { evaluator.save(4, state); }, {"read_only"}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { evaluator.roll_back(1); }, {"read_only"}));
  evaluator.close();
  EXPECT_EQ(list_directory(dir), before);
  barrier();
  EXPECT_EQ(offer(writer, {4}), (Steps{4}));
}

TEST_F(Evaluator, TimesOutOnARunThatHasNotBegun) {
  Checkpointer evaluator = open();
  poison();
  EXPECT_EQ(evaluator.wait_for_step(std::nullopt, 20ms), std::nullopt);
  EXPECT_EQ(evaluator.restore_next(state, 0s), std::nullopt);
  EXPECT_TRUE(columns.holds_poison());
  EXPECT_FALSE(std::filesystem::exists(dir));
}

TEST_F(Evaluator, WaitsForAStepThatComesLater) {
  write_run({1, 2});
  on_rank_zero([&] { std::filesystem::rename(step_path(2), dir / "later"); });
  Checkpointer evaluator = open();
  EXPECT_EQ(evaluator.wait_for_step(std::nullopt, 0s), 1);
  const std::jthread trainer([&, publishes = rank() == 0] {
    std::this_thread::sleep_for(50ms);
    if (publishes) std::filesystem::rename(dir / "later", step_path(2));
  });
  EXPECT_EQ(evaluator.wait_for_step(1, std::chrono::duration<double>::max()), 2);
}

TEST_F(Evaluator, TakesEachStepInTurnAndPassesOverDeletedAndCorruptOnes) {
  write_run({1, 2, 3, 4});
  damage(3);
  Checkpointer evaluator = open();
  Steps seen;
  while (const auto step = evaluator.restore_next([&](const auto& path) { return lose_step_two(path); }, 0s)) {
    EXPECT_TRUE(holds(*step));
    seen.push_back(*step);
  }
  EXPECT_EQ(seen, (Steps{1, 4}));
}

TEST_F(Evaluator, ATimeoutAfterAFailedAttemptDoesNotHideTheDamageToTheState) {
  write_run({1});
  damage(1);
  Checkpointer evaluator = open();
  EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { evaluator.restore_next(state, 0s); }));
  EXPECT_EQ(evaluator.restore_next(state, 0s), std::nullopt);
}

TEST_F(Evaluator, TakesTheNewLatestStepWhenTheOldOneIsDeletedUnderIt) {
  write_run({1, 2, 3});
  on_rank_zero([&] { std::filesystem::rename(step_path(3), dir / "later"); });
  const auto make_state = [&](const std::filesystem::path& path) {
    if (path == step_path(2)) on_rank_zero([&] { std::filesystem::rename(dir / "later", step_path(3)); });
    return lose_step_two(path);
  };
  EXPECT_EQ(open().restore(make_state), 3);
  EXPECT_TRUE(holds(3));
}

TEST_F(Evaluator, ANamedStepThatIsDeletedUnderItIsNotFound) {
  write_run({1, 2});
  const auto make_state = [&](const std::filesystem::path& path) { return lose_step_two(path); };
  EXPECT_TRUE(fails_everywhere(ErrorCode::not_found, [&] { open().restore(make_state, {.step = 2}); }, {"deleted"}));
}

}  // namespace
}  // namespace meshckpt::test
