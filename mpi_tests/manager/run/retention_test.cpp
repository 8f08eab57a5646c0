#include "manager/run/retention.hpp"

#include <cmath>

#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

using internal::GoodSteps;

class Retention : public RunTest {
 protected:
  Steps left_after(const CheckpointerOptions& options, const Steps& steps) {
    Checkpointer checkpointer(mesh, options);
    offer(checkpointer, steps);
    checkpointer.wait();
    return checkpointer.steps();
  }

  /// Empty folders under these names, which is all that planning and applying a sweep look at.
  GoodSteps make_folders(const Steps& committed, const std::vector<std::string>& others = {}) {
    GoodSteps good;
    for (const std::int64_t step : committed) good[step] = {};
    on_rank_zero([&] {
      for (const std::int64_t step : committed) std::filesystem::create_directories(step_path(step));
      for (const std::string& name : others) std::filesystem::create_directories(dir / name);
    });
    return good;
  }

  [[nodiscard]] internal::Sweep plan(const GoodSteps& good, const internal::Retention& rules) const {
    return internal::plan_sweep(internal::list_run(dir), good, rules);
  }
};

TEST_F(Retention, KeepsTwoByDefault) {
  EXPECT_EQ(left_after({.dir = dir}, {1, 2, 3}), (Steps{2, 3}));
  EXPECT_TRUE(internal::list_run(dir).trash.empty());
}

TEST_F(Retention, LastThreeAndEveryTwo) {
  EXPECT_EQ(left_after({.dir = dir, .keep_last_n = 3, .keep_every_n_steps = 2}, count_up(0, 10)),
            (Steps{0, 2, 4, 6, 7, 8, 9}));
}

TEST_F(Retention, LastTwoAndPeriodFourWhenBlocking) {
  EXPECT_EQ(left_after({.dir = dir, .keep_period = 4, .background = false}, {0, 2, 4, 6, 8, 10}), (Steps{0, 4, 8, 10}));
}

TEST_F(Retention, SpacingIsNotAPeriod) {
  const GoodSteps good = {{3, {}}, {5, {}}, {8, {}}, {10, {}}, {12, {}}, {13, {}}};
  EXPECT_EQ(internal::steps_to_keep(good, {.keep_last_n = 1, .keep_every_n_steps = 4}),
            (std::set<std::int64_t>{3, 8, 12, 13}));
}

TEST_F(Retention, OnePerThreeHours) {
  GoodSteps good;
  for (int step = 0; step < 10; ++step) good[step].time += std::chrono::hours(step);
  EXPECT_EQ(internal::steps_to_keep(good, {.keep_every_n_seconds = 3 * 3600}), (std::set<std::int64_t>{0, 3, 6, 8, 9}));
}

TEST_F(Retention, ByTimeUsesWhenStepsWereSaved) {
  write_run({1, 2});
  EXPECT_EQ(left_after({.dir = dir, .keep_last_n = 1, .keep_every_n_seconds = 3600}, {3, 4}), (Steps{1, 4}));
}

TEST_F(Retention, BestTwoAcrossARestart) {
  const CheckpointerOptions options{.dir = dir, .keep_last_n = 1, .keep_best = {.n = 2, .metric = "loss"}};
  std::int64_t step = 0;
  for (const auto& losses : {std::vector<double>{5, 2, 4, 3, 7}, std::vector<double>{1, 10, 9, 7, 4}}) {
    Checkpointer checkpointer(mesh, options);
    for (const double loss : losses) {
      checkpointer.save(step++, state, {.metrics = rank() == ranks() - 1 ? Metrics{{"loss", loss}} : Metrics{}});
    }
  }
  const Checkpointer reader(mesh, {.dir = dir, .read_only = true});
  EXPECT_EQ(reader.steps(), (Steps{1, 5, 9}));
  EXPECT_EQ(reader.best_step("loss", Better::lower), 5);
  EXPECT_EQ(reader.best_step("loss", Better::higher), 9);
  EXPECT_EQ(reader.best_step("accuracy", Better::higher), std::nullopt);
}

TEST_F(Retention, NanAndMissingMetricsAreNeverTheBest) {
  const GoodSteps good = {
      {1, {.metrics = {{"m", NAN}}}}, {2, {}}, {3, {.metrics = {{"m", 4}}}}, {4, {.metrics = {{"m", 4}}}}};
  EXPECT_EQ(internal::rank_steps(good, "m", Better::higher), (Steps{3, 4}));
}

TEST_F(Retention, UnfinishedSavesStayOnlyIfNewerThanTheNewestStep) {
  const GoodSteps good =
      make_folders(count_up(0, 8), {"step_00000003.partial-aaaaaaaaaaaaaaaa", "step_00000008.partial-bbbbbbbbbbbbbbbb",
                                    "step_00000009.partial-cccccccccccccccc"});
  on_rank_zero([&] { internal::apply_sweep(plan(good, {.keep_last_n = 3, .keep_every_n_steps = 2})); });
  EXPECT_EQ(visible_names(), (std::vector<std::string>{"step_00000000", "step_00000002", "step_00000004",
                                                       "step_00000005", "step_00000006", "step_00000007",
                                                       "step_00000008.partial-ID", "step_00000009.partial-ID"}));
}

TEST_F(Retention, ANewWriterClearsUnfinishedSavesBeforeItsFirstSave) {
  make_folders({}, {"step_00000008.partial-aaaaaaaaaaaaaaaa/inner", ".trash-bbbbbbbbbbbbbbbb/inner"});
  Checkpointer checkpointer(mesh, {.dir = dir});
  checkpointer.save(1, [&] {
    const auto listing = internal::list_run(dir);
    EXPECT_TRUE(listing.unfinished.empty() && listing.trash.empty());
    return state;
  });
}

TEST_F(Retention, AnUnreadableStepNeitherCountsNorGoes) {
  write_run({1, 2, 3});
  on_rank_zero([&] {
    write_file(step_path(3) / "state.h5", "not a checkpoint");
    internal::apply_sweep(plan(internal::read_good_steps(internal::list_run(dir)), {.keep_last_n = 1}));
  });
  EXPECT_EQ(visible_names(), (std::vector<std::string>{"step_00000002", "step_00000003"}));
}

TEST_F(Retention, ASweepStopsWhenTheStepThatItReliesOnHasGone) {
  const GoodSteps good = make_folders({1, 2, 3});
  on_rank_zero([&] {
    const internal::Sweep sweep = plan(good, {.keep_last_n = 1});
    std::filesystem::remove(step_path(3));
    EXPECT_TRUE(internal::apply_sweep(sweep).steps.empty());
  });
  EXPECT_EQ(visible_names(), (std::vector<std::string>{"step_00000001", "step_00000002"}));
}

TEST_F(Retention, AFailedSaveLeavesTheOldStepAndForeignFilesStay) {
  make_folders({}, {"step_1", "step_00000000.bak", "tensorboard"});
  on_rank_zero([&] { write_file(dir / "step_00000000", "a file"); });
  Checkpointer checkpointer(mesh, {.dir = dir, .keep_last_n = 1});
  offer(checkpointer, {1, 2});
  checkpointer.save(3, state, {.progress = fail_on_last_rank()});
  EXPECT_TRUE(fails_everywhere(ErrorCode::callback, [&] { checkpointer.close(); }));
  EXPECT_EQ(visible_names(),
            (std::vector<std::string>{"step_00000000", "step_00000000.bak", "step_00000002", "step_1", "tensorboard"}));
  EXPECT_TRUE(stored_whole(2));
}

TEST_F(Retention, SenselessRulesAreRefused) {
  for (const CheckpointerOptions& options :
       {CheckpointerOptions{.dir = dir, .keep_last_n = 0}, CheckpointerOptions{.dir = dir, .keep_period = -1},
        CheckpointerOptions{.dir = dir, .keep_every_n_seconds = NAN},
        CheckpointerOptions{.dir = dir, .keep_best = {.n = 1}}}) {
    EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { Checkpointer(mesh, options); }, {"keep_"}));
  }
  EXPECT_FALSE(std::filesystem::exists(dir));
}

}  // namespace
}  // namespace meshckpt::test
