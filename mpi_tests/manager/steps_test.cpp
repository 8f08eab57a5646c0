#include <stdexcept>

#include "manager/run/run_folder.hpp"
#include "meshckpt/reader.hpp"
#include "support.hpp"

namespace meshckpt::test {
namespace {

using RunSteps = RunTest;

TEST_F(RunSteps, AnEmptyRunRestoresNothing) {
  Checkpointer checkpointer(mesh, {.dir = dir});
  poison();
  EXPECT_EQ(checkpointer.restore(state), std::nullopt);
  EXPECT_TRUE(columns.holds_poison());
  EXPECT_EQ(counter, -1);
  EXPECT_EQ(checkpointer.latest_step(), std::nullopt);
}

TEST_F(RunSteps, NamesWidenAndSortByNumber) {
  write_run({7, 99999999, 100000000});
  EXPECT_EQ(visible_names(), (std::vector<std::string>{"step_00000007", "step_100000000", "step_99999999"}));
  Checkpointer checkpointer(mesh, {.dir = dir});
  EXPECT_EQ(checkpointer.steps(), (Steps{7, 99999999, 100000000}));
  EXPECT_EQ(checkpointer.path(7), step_path(7));
  poison();
  EXPECT_EQ(checkpointer.restore(state), 100000000);
  EXPECT_TRUE(holds(100000000));
  EXPECT_EQ(checkpointer.restore(state, {.step = 7}), 7);
  EXPECT_TRUE(holds(7));
}

TEST_F(RunSteps, AStepRecordsItsNumberMetricsAndAttributes) {
  Checkpointer checkpointer(mesh, {.dir = dir, .background = false});
  checkpointer.save(4, state, {.metrics = {{"loss", 0.5}}, .attributes = {{"commit", "abc"}}});
  const Metadata stored = Reader(step_path(4)).metadata();
  EXPECT_EQ(stored.step, 4);
  EXPECT_EQ(stored.metrics, (Metrics{{"loss", 0.5}}));
  EXPECT_EQ(stored.attributes, (Attributes{{"commit", "abc"}}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::mismatch, [&] { restore(step_path(4), state, {.step = 5}); }, {"step 4"}));
}

TEST_F(RunSteps, ANamedStepThatIsMissingOrUnfinishedIsAnError) {
  write_run({1});
  on_rank_zero([&] { std::filesystem::create_directory(dir / "step_00000003.partial-aaaaaaaaaaaaaaaa"); });
  Checkpointer checkpointer(mesh, {.dir = dir, .read_only = true});
  EXPECT_TRUE(fails_everywhere(ErrorCode::not_found, [&] { checkpointer.restore(state, {.step = 2}); }, {"no step 2"}));
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::not_found, [&] { checkpointer.restore(state, {.step = 3}); }, {"unfinished"}));
}

TEST_F(RunSteps, AFilterLeavesTheOptimizerOut) {
  write_run({1});
  Checkpointer checkpointer(mesh, {.dir = dir});
  poison();
  checkpointer.restore(state, {.filter = [](std::string_view name) { return !name.starts_with("optimizer/"); }});
  EXPECT_TRUE(columns.holds_pattern(1));
  EXPECT_TRUE(rows.holds_poison());
  EXPECT_EQ(checkpointer.last_restore_report().value().restored.size(), 5U);
}

TEST_F(RunSteps, SavingTheStepJustSavedOrRestoredDoesNothing) {
  write_run({1, 2});
  Checkpointer checkpointer(mesh, {.dir = dir});
  checkpointer.restore(state);
  poison();
  EXPECT_FALSE(checkpointer.save(2, state, {.force = true}));
  EXPECT_EQ(offer(checkpointer, {3}), (Steps{3}));
  poison();
  EXPECT_FALSE(checkpointer.save(3, state, {.force = true}));
  checkpointer.close();
  EXPECT_TRUE(stored_whole(2));
  EXPECT_TRUE(stored_whole(3));
}

TEST_F(RunSteps, AnyOtherStepUpToTheLatestSaysHowToRollBack) {
  write_run({10, 20});
  Checkpointer checkpointer(mesh, {.dir = dir, .save_policy = every_n_steps(10)});
  EXPECT_TRUE(fails_everywhere(ErrorCode::already_exists, [&] { checkpointer.save(20, state); }, {"roll_back"}));
  checkpointer.restore(state, {.step = 10});
  EXPECT_FALSE(checkpointer.save(10, state));
  EXPECT_TRUE(fails_everywhere(ErrorCode::already_exists, [&] { checkpointer.save(11, state); }, {"roll_back(10)"}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { checkpointer.save(-1, state); }, {"negative"}));
}

TEST_F(RunSteps, RanksThatGiveDifferentStepsAreRefused) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  Checkpointer checkpointer(mesh, {.dir = dir});
  const std::int64_t step = rank() == 1 ? 6 : 5;
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { checkpointer.save(step, state); }, {"5", "6"}));
  EXPECT_EQ(offer(checkpointer, {7}), (Steps{7}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { checkpointer.restore(state, {.step = step}); }));
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { checkpointer.roll_back(step); }));
}

TEST_F(RunSteps, ASaveThatOnlyOneRankForcesIsAnErrorAndNoHang) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  Checkpointer checkpointer(mesh, {.dir = dir, .save_policy = at_steps({})});
  const auto train = [&] {
    for (const std::int64_t step : count_up(1, 4)) checkpointer.save(step, state, {.force = step == 2 && rank() == 0});
  };
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, train, {"force"}));
}

TEST_F(RunSteps, RollingBackDeletesLaterStepsAndLetsThemBeSavedAgain) {
  write_run({1, 2, 3});
  Checkpointer checkpointer(mesh, {.dir = dir, .keep_last_n = keep_all});
  offer(checkpointer, {4});
  EXPECT_TRUE(fails_everywhere(ErrorCode::not_found, [&] { checkpointer.roll_back(0); }));
  EXPECT_EQ(checkpointer.steps(), (Steps{1, 2, 3, 4}));
  checkpointer.roll_back(2);
  EXPECT_EQ(checkpointer.steps(), (Steps{1, 2}));
  EXPECT_EQ(offer(checkpointer, {4}), (Steps{4}));
  checkpointer.close();
  EXPECT_EQ(visible_names(), (std::vector<std::string>{"step_00000001", "step_00000002", "step_00000004"}));
}

TEST_F(RunSteps, ARollBackThatACrashCutShortCountsAsDoneAndIsFinished) {
  write_run({1, 2, 3});
  on_rank_zero([&] { write_file(internal::roll_back_marker(dir), "step_00000001\n"); });
  EXPECT_EQ(Checkpointer(mesh, {.dir = dir, .read_only = true}).restore(state), 1);
  write_run({2});
  EXPECT_EQ(visible_names(), (std::vector<std::string>{"step_00000001", "step_00000002"}));
  on_rank_zero([&] { EXPECT_FALSE(std::filesystem::exists(internal::roll_back_marker(dir))); });
}

TEST_F(RunSteps, ADamagedRollBackMarkerDeletesNothing) {
  write_run({1, 20});
  on_rank_zero([&] { write_file(internal::roll_back_marker(dir), "step_0000002"); });
  EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { Checkpointer(mesh, {.dir = dir}); }, {".roll-back"}));
  EXPECT_TRUE(stored_whole(20));
}

TEST_F(RunSteps, AnEarlierWriterStopsCommittingAndDeleting) {
  for (const bool background : {true, false}) {
    const std::filesystem::path run = dir / (background ? "background" : "blocking");
    Checkpointer earlier(mesh, {.dir = run, .keep_last_n = 1, .background = background});
    offer(earlier, {1});
    earlier.wait();
    const Checkpointer later(mesh, {.dir = run});
    EXPECT_TRUE(fails_everywhere(ErrorCode::conflict, [&] { offer(earlier, {2}), earlier.wait(); }, {"another job"}));
    EXPECT_TRUE(fails_everywhere(ErrorCode::conflict, [&] { earlier.roll_back(1); }));
    EXPECT_EQ(later.steps(), (Steps{1}));
  }
}

TEST_F(RunSteps, ASaveInFlightCannotCommitOnceAnotherWriterHasBegun) {
  Checkpointer earlier(mesh, {.dir = dir});
  Gate disk;
  earlier.save(1, state, {.progress = disk.callback()});
  const Checkpointer later(mesh, {.dir = dir});
  disk.open();
  EXPECT_TRUE(fails_everywhere(ErrorCode::conflict, [&] { earlier.wait(); }));
  EXPECT_EQ(later.steps(), Steps{});
}

TEST_F(RunSteps, AStateThatCannotBeBuiltOnOneRankFailsOnAll) {
  Checkpointer checkpointer(mesh, {.dir = dir});
  const auto make_state = [&] { return rank() == ranks() - 1 ? throw std::runtime_error("no state") : state; };
  EXPECT_TRUE(fails_everywhere(ErrorCode::callback, [&] { checkpointer.save(1, make_state); }, {"no state"}));
  EXPECT_EQ(offer(checkpointer, {1}), (Steps{1}));
}

TEST_F(RunSteps, SenselessOptionsAreRefused) {
  on_rank_zero([&] { write_file(scratch() / "file", "text"); });
  const auto refused = [&](const CheckpointerOptions& options, std::string_view phrase) {
    return fails_everywhere(ErrorCode::invalid_argument, [&] { Checkpointer(mesh, options); }, {phrase});
  };
  EXPECT_TRUE(refused({}, "dir"));
  EXPECT_TRUE(refused({.dir = scratch() / "file"}, "not a folder"));
  EXPECT_TRUE(refused({.dir = dir, .writer = Writer::collective}, "background"));
  EXPECT_TRUE(refused({.dir = dir, .background = false, .borrow = true}, "borrow"));
  EXPECT_TRUE(refused({.dir = dir, .max_staging_bytes = rank() == ranks() - 1 ? -1 : 0}, "max_staging_bytes"));
  EXPECT_TRUE(refused({.dir = dir, .storage = {.block_bytes = 100}}, "block_bytes"));
  EXPECT_TRUE(refused({.dir = dir, .agreement_lag = -1}, "agreement_lag"));
}

TEST_F(RunSteps, AClosedCheckpointerRefusesWork) {
  Checkpointer checkpointer(mesh, {.dir = dir});
  checkpointer.close();
  checkpointer.close();
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { checkpointer.save(1, state); }, {"closed"}));
}

}  // namespace
}  // namespace meshckpt::test
