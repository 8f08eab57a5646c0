#include "manager/local/local_test.hpp"

namespace meshckpt::test {
namespace {

using LocalLineage = LocalTest;

TEST_F(LocalLineage, AnotherRunNeitherSeesNorTouchesTheSteps) {
  run_and_die({1, 2});
  CheckpointerOptions other = options();
  other.dir = scratch() / "other";
  Checkpointer checkpointer(mesh, other);
  EXPECT_EQ(checkpointer.restore(state), std::nullopt);
  offer(checkpointer, {7, 8, 9});
  checkpointer.close();
  EXPECT_EQ(resumed_step(), 2);
}

TEST_F(LocalLineage, AFolderThatIsMadeAgainOrPutBackFromACopyIsAnotherRun) {
  const std::filesystem::path copy = scratch() / "copy";
  run_and_die(with_shared(at_steps({1})), {1, 2});
  on_rank_zero([&] { std::filesystem::copy(dir, copy, std::filesystem::copy_options::recursive); });
  EXPECT_EQ(Checkpointer(mesh, {.dir = copy, .local = options().local}).restore(state), 1);
  EXPECT_EQ(resumed_step(), 2);

  on_rank_zero([&] { std::filesystem::remove_all(dir); });
  Checkpointer(mesh, options()).close();
  EXPECT_EQ(resumed_step(), -1);
  on_rank_zero([&] {
    std::filesystem::remove_all(dir);
    std::filesystem::copy(copy, dir, std::filesystem::copy_options::recursive);
  });
  EXPECT_EQ(resumed_step(), 1);
}

TEST_F(LocalLineage, DeletingSharedStepsByHandGivesUpTheLocalOnesAfterThem) {
  CheckpointerOptions given = with_shared(at_steps({1, 2}));
  given.background = false;
  given.local.save_policy = at_steps({3});
  run_and_die(given, {1, 2, 3});
  on_rank_zero([&] { std::filesystem::remove_all(step_path(2)); });
  EXPECT_EQ(resumed_step(), 1);
}

TEST_F(LocalLineage, MerelyOpeningOrRestoringVoidsNothing) {
  run_and_die(with_shared(at_steps({1})), {1, 2, 3});
  EXPECT_EQ(Checkpointer(mesh, {.dir = dir}).restore(state), 1);
  Checkpointer looking(mesh, options());
  EXPECT_EQ(looking.restore(state, {.step = 2}), 2);
  looking.abandon();
  EXPECT_EQ(resumed_step(), 3);
}

TEST_F(LocalLineage, WorkThatAJobOnOtherHostsHasRedoneDoesNotComeBack) {
  run_and_die(with_shared(at_steps({1})), {1, 5, 6});
  place_ranks({4, 4, 5, 5});
  run_and_die({2});
  place_ranks({0, 1, 2, 3});
  EXPECT_EQ(resumed_step(), 1);
  place_ranks({0, 1, 4, 3});
  EXPECT_EQ(resumed_step(), 2);
}

TEST_F(LocalLineage, AWriterWithoutALocalTierVoidsLaterStepsToo) {
  run_and_die(with_shared(at_steps({1})), {1, 5, 6});
  run_and_die({.dir = dir}, {2});
  EXPECT_EQ(resumed_step(), 2);
}

TEST_F(LocalLineage, AWriterOfAnOlderReleaseVoidsAllEvenAfterANewOneHasOpenedTheFolder) {
  run_and_die({1, 2});
  on_rank_zero([&] { write_file(dir / ".writer", "0123456789abcdef (process 1 on node1)\n"); });
  EXPECT_EQ(resumed_step(), -1);
  Checkpointer(mesh, {.dir = dir}).close();
  EXPECT_EQ(resumed_step(), -1);
}

TEST_F(LocalLineage, ADamagedRecordOfTheWritersVoidsAll) {
  run_and_die({1, 2});
  on_rank_zero([&] { flip_bit(dir / ".writer-lines", 20); });
  EXPECT_EQ(resumed_step(), -1);
  run_and_die({1});
  EXPECT_EQ(resumed_step(), 1);
}

TEST_F(LocalLineage, NothingComesBackPastARollBack) {
  run_and_die(with_shared(at_steps({1})), {1, 2, 3});
  Checkpointer(mesh, {.dir = dir}).roll_back(1);
  EXPECT_EQ(resumed_step(), 1);

  Checkpointer checkpointer(mesh, options());
  checkpointer.restore(state);
  offer(checkpointer, {2, 3});
  checkpointer.roll_back(2);
  EXPECT_EQ(checkpointer.local_steps(), Steps{2});
  checkpointer.roll_back(1);
  checkpointer.close();
  EXPECT_EQ(checkpointer.steps(), Steps{1});
  EXPECT_EQ(files_on(rank()).size(), 0U);
}

TEST_F(LocalLineage, NoSharedStepIsGivenUpForALocalOne) {
  Checkpointer checkpointer(mesh, with_shared(at_steps({2})));
  offer(checkpointer, {1, 2});
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { checkpointer.roll_back(1); }, {"only the hosts"}));
  EXPECT_EQ(checkpointer.local_steps(), (Steps{1, 2}));
}

TEST_F(LocalLineage, AJobThatGoesBackGivesUpItsOwnLaterSteps) {
  CheckpointerOptions given = options();
  given.local.keep_last_n = 4;
  Checkpointer checkpointer(mesh, given);
  offer(checkpointer, {1, 2, 8, 9});
  checkpointer.restore(state, {.step = 2});
  offer(checkpointer, {5, 6});
  checkpointer.wait();
  EXPECT_EQ(checkpointer.local_steps(), (Steps{1, 2, 5, 6}));
  offer(checkpointer, {3});
  checkpointer.wait();
  EXPECT_EQ(checkpointer.local_steps(), (Steps{1, 2, 3}));
}

TEST_F(LocalLineage, AJobThatHasLostTheFolderHarmsNeitherTierOfTheNext) {
  Checkpointer earlier(mesh, options());
  offer(earlier, {1, 2});
  earlier.wait();
  run_and_die({3});
  offer(earlier, {7, 8, 9});
  EXPECT_TRUE(fails_everywhere(ErrorCode::conflict, [&] { earlier.close(); }));
  EXPECT_EQ(earlier.steps(), Steps{});
  EXPECT_EQ(resumed_step(), 3);
}

}  // namespace
}  // namespace meshckpt::test
