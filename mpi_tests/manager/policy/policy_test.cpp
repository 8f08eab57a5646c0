#include <cmath>
#include <stdexcept>
#include <thread>

#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

class Policy : public RunTest {
 protected:
  /// The steps that `policy` saves, as `save` tells them and as the folder holds them.
  Steps saved_by(const SavePolicy& policy, const Steps& offered) {
    Checkpointer checkpointer(mesh, {.dir = dir, .save_policy = policy, .keep_last_n = keep_all});
    Steps taken = offer(checkpointer, offered);
    checkpointer.wait();
    EXPECT_EQ(checkpointer.steps(), taken);
    return taken;
  }

  /// Only the last rank has the metric.
  Steps saved_with_scores(const CheckpointerOptions& options, const std::map<std::int64_t, double>& scores) {
    Checkpointer checkpointer(mesh, options);
    Steps taken;
    for (const auto& [step, score] : scores) {
      const Metrics metrics = rank() == ranks() - 1 ? Metrics{{"score", score}} : Metrics{};
      if (checkpointer.save(step, state, {.metrics = metrics})) taken.push_back(step);
    }
    checkpointer.close();
    return taken;
  }

  [[nodiscard]] CheckpointerOptions best(Better better) const {
    return {.dir = dir, .save_policy = best_metric("score", better)};
  }
};

TEST_F(Policy, EveryThreeSkipsStepZero) {
  EXPECT_EQ(saved_by(every_n_steps(3), count_up(0, 5)), (Steps{3}));
}

TEST_F(Policy, EveryThreeFromStepZero) {
  EXPECT_EQ(saved_by(every_n_steps(3, 0), count_up(0, 5)), (Steps{0, 3}));
}

TEST_F(Policy, EveryFiveAndTheLast) {
  EXPECT_EQ(saved_by(every_n_steps_and_last(5, 13), count_up(0, 14)), (Steps{5, 10, 13}));
}

TEST_F(Policy, AnyOfSeveral) {
  const SavePolicy policy = any_of({every_n_steps(3), at_steps({4}), every_n_steps(5)});
  EXPECT_EQ(saved_by(policy, count_up(1, 11)), (Steps{3, 4, 5, 6, 9, 10}));
}

TEST_F(Policy, ForceOverridesIt) {
  Checkpointer checkpointer(mesh, {.dir = dir, .save_policy = at_steps({})});
  EXPECT_FALSE(checkpointer.save(1, state));
  EXPECT_TRUE(checkpointer.save(2, state, {.force = true}));
  checkpointer.wait();
  EXPECT_EQ(checkpointer.steps(), (Steps{2}));
}

TEST_F(Policy, HighestMetric) {
  EXPECT_EQ(saved_with_scores(best(Better::higher), {{0, 10}, {2, 5}, {4, 11}}), (Steps{0, 4}));
}

TEST_F(Policy, LowestMetric) {
  EXPECT_EQ(saved_with_scores(best(Better::lower), {{0, 10}, {2, 5}, {4, 11}}), (Steps{0, 2}));
}

TEST_F(Policy, OnlyAStrictImprovementCountsAndNeverNan) {
  EXPECT_EQ(saved_with_scores(best(Better::lower), {{0, NAN}, {1, 3}, {2, 3}, {3, NAN}, {4, 2}}), (Steps{1, 4}));
}

TEST_F(Policy, NoMetricOnAnyRankSavesNothing) {
  EXPECT_EQ(saved_by(best_metric("score", Better::lower), count_up(0, 3)), Steps{});
}

TEST_F(Policy, TheBestSurvivesARestartAndTheDeletionOfItsStep) {
  const CheckpointerOptions options{
      .dir = dir, .save_policy = any_of({best_metric("score", Better::lower), at_steps({2})}), .keep_last_n = 1};
  EXPECT_EQ(saved_with_scores(options, {{1, 0.1}, {2, 9}}), (Steps{1, 2}));
  EXPECT_EQ(visible_names(), std::vector<std::string>{"step_00000002"});
  EXPECT_EQ(saved_with_scores(options, {{3, 5}, {4, 0.1}, {5, 0.05}}), (Steps{5}));
}

TEST_F(Policy, AFailedSaveSetsNoRecord) {
  Checkpointer checkpointer(mesh, best(Better::lower));
  EXPECT_TRUE(checkpointer.save(1, state, {.metrics = {{"score", 1}}, .progress = fail_on_last_rank()}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::callback, [&] { checkpointer.wait(); }));
  EXPECT_TRUE(checkpointer.save(2, state, {.metrics = {{"score", 2}}}));
}

TEST_F(Policy, AFunctionThatIsTrueOnOneRankSavesOnAll) {
  const auto wanted = [](std::int64_t step, const Metrics&) { return step == 2 && rank() == ranks() - 1; };
  EXPECT_EQ(saved_by(save_when(wanted), count_up(1, 4)), (Steps{2}));
}

TEST_F(Policy, AFunctionThatThrowsOnOneRankFailsOnAll) {
  const auto wanted = [](std::int64_t step, const Metrics&) {
    if (step == 1 && rank() == ranks() - 1) throw std::runtime_error("no opinion");
    return true;
  };
  Checkpointer checkpointer(mesh, {.dir = dir, .save_policy = save_when(wanted)});
  EXPECT_TRUE(fails_everywhere(ErrorCode::callback, [&] { checkpointer.save(1, state); }, {"no opinion"}));
  EXPECT_TRUE(checkpointer.save(2, state));
}

TEST_F(Policy, TheClockIsAgreedOneCallLater) {
  Checkpointer checkpointer(mesh, {.dir = dir, .save_policy = every_n_seconds(0.02)});
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  EXPECT_EQ(offer(checkpointer, {1, 2}), (Steps{2}));
  // Votes from before that save are spent.
  EXPECT_EQ(offer(checkpointer, {3}), Steps{});
}

TEST_F(Policy, AClockThatIsNotDueSavesNothing) {
  EXPECT_EQ(saved_by(every_n_seconds(3600), count_up(1, 5)), Steps{});
}

TEST_F(Policy, TheStateIsBuiltOnlyForStepsThatAreSaved) {
  Checkpointer checkpointer(mesh, {.dir = dir, .save_policy = every_n_steps(2)});
  Steps built;
  for (const std::int64_t step : count_up(1, 6)) {
    checkpointer.save(step, [&] {
      mesh.barrier("building");
      built.push_back(step);
      train_to(step);
      return state;
    });
  }
  checkpointer.close();
  EXPECT_EQ(built, (Steps{2, 4}));
  EXPECT_TRUE(stored_whole(4));
}

TEST_F(Policy, SenselessOnesAreRefused) {
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, [] { return every_n_steps(0); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, [] { return every_n_seconds(NAN); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, [] { return best_metric("", Better::lower); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, [] { return save_when(nullptr); }));
}

TEST_F(Policy, RanksThatGiveDifferentOnesAreRefused) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  const CheckpointerOptions options{.dir = dir, .save_policy = every_n_steps(rank() == 1 ? 2 : 3)};
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { Checkpointer(mesh, options); }, {"save_policy"}));
}

}  // namespace
}  // namespace meshckpt::test
