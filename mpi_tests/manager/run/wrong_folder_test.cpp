#include "harness/working_directory.hpp"
#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

class WrongFolder : public RunTest {
 protected:
  [[nodiscard]] ::testing::AssertionResult is_refused(const std::filesystem::path& folder, Phrases phrases) {
    for (const bool read_only : {false, true}) {
      const auto open = [&] { Checkpointer(mesh, {.dir = folder, .read_only = read_only}); };
      if (auto result = fails_everywhere(ErrorCode::invalid_argument, open, phrases); !result) return result;
    }
    return ::testing::AssertionSuccess();
  }
};

TEST_F(WrongFolder, AStepIsNoRunFolderEvenOnceItIsDeleted) {
  write_run({5});
  EXPECT_TRUE(is_refused(step_path(5), {"one step of a run", dir.native(), "step = 5"}));
  EXPECT_TRUE(is_refused(step_path(5) / "", {"one step of a run"}));
  EXPECT_TRUE(is_refused(step_path(4), {"step = 4"}));
  EXPECT_EQ(list_directory(step_path(5)), std::vector<std::string>{"state.h5"});
  EXPECT_EQ(visible_names(), std::vector<std::string>{"step_00000005"});
}

TEST_F(WrongFolder, ACheckpointIsNoRunFolder) {
  save(dir, state);
  EXPECT_TRUE(is_refused(dir, {"one checkpoint"}));
  EXPECT_EQ(list_directory(dir), std::vector<std::string>{"state.h5"});
}

TEST_F(WrongFolder, AUrlOrALiteralTildeIsNoRunFolder) {
  const WorkingDirectory here(scratch());
  EXPECT_TRUE(is_refused("s3://bucket/run", {"object stores"}));
  EXPECT_TRUE(is_refused("~/run", {"expanduser"}));
  EXPECT_EQ(list_directory(scratch()), std::vector<std::string>{});
}

TEST_F(WrongFolder, ARunThatIsStoredUnderSuchANameGoesOn) {
  write_run({5});
  const WorkingDirectory here(scratch());
  for (const std::filesystem::path name : {"s3://bucket/run", "~/run", "run/step_00000005"}) {
    SCOPED_TRACE(name);
    train_to(1);
    save("." / name / "step_00000001", state, {.step = 1});
    Checkpointer checkpointer(mesh, {.dir = name});
    poison();
    EXPECT_EQ(checkpointer.restore(state), 1);
    EXPECT_TRUE(holds(1));
    EXPECT_EQ(offer(checkpointer, {2}), Steps{2});
    checkpointer.close();
  }
  EXPECT_EQ(warned("goes on in the local folder"), rank() == 0);
}

TEST_F(WrongFolder, AnotherLibrarysStepsAreNamedUntilTheRunHasOneOfItsOwn) {
  const std::vector<std::string> foreign = {"100",          "checkpoint-500", "global_step7",
                                            "iter_0000100", "last.ckpt",      "step-30"};
  on_rank_zero([&] {
    for (const char* name : {"logs", "slurm-12.out", "step_00000001.partial-0123456789abcdef"}) {
      std::filesystem::create_directories(dir / name);
    }
  });
  EXPECT_EQ(Checkpointer(mesh, {.dir = dir}).restore(state), std::nullopt);
  EXPECT_FALSE(warned("another library"));

  on_rank_zero([&] {
    for (const std::string& name : foreign) std::filesystem::create_directory(dir / name);
  });
  write_run({1});
  for (const std::string& name : foreign) EXPECT_EQ(warned(name), rank() == 0) << name;

  log->text.clear();
  EXPECT_EQ(Checkpointer(mesh, {.dir = dir}).restore(state), 1);
  EXPECT_FALSE(warned("another library"));
}

TEST_F(WrongFolder, StepsThatAreNamedAsOursAndAreNotAreNamedToo) {
  on_rank_zero([&] { std::filesystem::create_directories(step_path(100) / "gda"); });
  Checkpointer checkpointer(mesh, {.dir = dir});
  EXPECT_EQ(warned("another library's: step_00000100"), rank() == 0);
}

TEST_F(WrongFolder, AFolderThatTheRanksDoNotShareIsRefusedBeforeTheTraining) {
  if (ranks() == 1) GTEST_SKIP() << "one rank shares every folder";
  const WorkingDirectory own(scratch() / std::to_string(rank()));
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::invalid_argument, [&] { Checkpointer(mesh, {.dir = "run"}); }, {"do not share"}));
}

TEST_F(WrongFolder, CopiesOfARunOnEachHostRestoreWithAWarning) {
  write_run({1});
  const WorkingDirectory own(scratch() / std::to_string(rank()));
  std::filesystem::copy(dir, "copy", std::filesystem::copy_options::recursive);
  barrier();
  poison();
  // One path, which is another folder on each rank.
  EXPECT_EQ(Checkpointer(mesh, {.dir = "/proc/self/cwd/copy"}).restore(state), 1);
  EXPECT_TRUE(holds(1));
  EXPECT_EQ(warned("do not share"), rank() == 0 && ranks() > 1);
}

}  // namespace
}  // namespace meshckpt::test
