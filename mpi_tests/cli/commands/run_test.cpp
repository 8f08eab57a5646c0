#include "cli/command.hpp"
#include "manager/run/run_folder.hpp"

namespace meshckpt::test {
namespace {

/// Steps 0, 1, ... with these losses.
void save_run(const std::vector<double>& losses) {
  for (std::int64_t step = 0; step < std::ssize(losses); ++step) {
    save_weights("run/" + internal::step_name(step), {vector_of<std::int64_t>("w", {step})},
                 {.step = step, .metrics = {{"loss", losses[step]}}});
  }
}

std::string leave_unfinished(std::int64_t step) {
  std::string name = internal::step_name(step) + ".partial-0123456789abcdef";
  std::filesystem::create_directories(scratch() / "run" / name);
  write_file(scratch() / "run" / name / "state.h5", "begun");
  return name;
}

void truncate_step(std::int64_t step) {
  const std::filesystem::path file = scratch() / "run" / internal::step_name(step) / "state.h5";
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
}

TEST(Ls, ListsStepsWithSizeTimeAndMetrics) {
  save_run({0.5, 0.25});
  leave_unfinished(2);
  EXPECT_TRUE(command({"ls", "run"}).is(0, {"loss=0.25", "unfinished", "KiB", "Z "}));
  const Outcome listed = command({"ls", "run/", "--json"});
  EXPECT_EQ(listed.json("/steps/1/step"), "1");
  EXPECT_EQ(listed.json("/steps/1/status"), R"("ok")");
  EXPECT_EQ(listed.json("/steps/1/metrics"), R"({"loss":0.25})");
  EXPECT_EQ(listed.json("/steps/1/bytes"), std::to_string(file_size(scratch() / "run/step_00000001/state.h5")));
  EXPECT_EQ(listed.json("/steps/2/status"), R"("unfinished")");
  EXPECT_EQ(command({"ls", "run/step_00000001", "--json"}).json("/steps/0/step"), "1");
}

TEST(Ls, ListsAStepWhoseLinkLeadsNowhere) {
  save_run({1});
  std::filesystem::create_symlink("purged", scratch() / "run/step_00000001");
  const Outcome listed = command({"ls", "run", "--json"});
  EXPECT_TRUE(listed.is(2));
  EXPECT_EQ(listed.json("/steps/1/status"), R"("unreadable")");
}

TEST(Ls, FindsDamagedMetadataAndOnRequestDamagedTensors) {
  save_run({1, 1, 1, 1});
  truncate_step(0);
  std::filesystem::remove(scratch() / "run/step_00000001/state.h5");
  damage_tensor("run/step_00000002", "w", 0);
  const Outcome quick = command({"ls", "run", "--json"});
  EXPECT_TRUE(quick.is(1));
  EXPECT_EQ(quick.json("/steps/0/status"), R"("damaged")");
  EXPECT_EQ(quick.json("/steps/1/status"), R"("damaged")");
  const Outcome thorough = command({"ls", "run", "--verify", "--json"});
  EXPECT_EQ(thorough.json("/steps/2/status"), R"("damaged")");
  EXPECT_EQ(thorough.json("/steps/3/status"), R"("ok")");
}

TEST(Latest, PrintsOnlyThePathOfTheNewestFinishedStep) {
  EXPECT_TRUE(command({"latest", "run"}).is(2, {"No such file"}));
  leave_unfinished(7);
  const Outcome none = command({"latest", "run"});
  EXPECT_TRUE(none.is(2, {"no finished step"}));
  EXPECT_EQ(none.out, "");
  save_run({1, 1});
  EXPECT_EQ(command({"latest", "run/"}).out, "run/step_00000001\n");
  EXPECT_EQ(command({"latest", "run", "--json"}).json(""), R"({"path":"run/step_00000001","step":1})");
}

TEST(Gc, AppliesEachRuleAndADryRunDeletesNothing) {
  save_run({5, 2, 4, 3, 7, 1, 10, 9, 7, 4});
  const auto kept = [](Words flags) {
    flags.insert(flags.begin(), {"gc", "run", "--dry-run", "--json"});
    return command(flags).json("/kept");
  };
  EXPECT_EQ(kept({"--keep-last-n", "3", "--keep-every-n-steps", "2"}), "[0,2,4,6,7,8,9]");
  EXPECT_EQ(kept({"--keep-last-n", "1", "--keep-period", "00000010"}), "[0,9]");
  EXPECT_EQ(kept({"--keep-period", "3"}), "[0,3,6,8,9]");
  EXPECT_EQ(kept({"--keep-last-n", "1", "--keep-every-n-seconds", "3600"}), "[0,9]");
  EXPECT_EQ(kept({"--keep-last-n", "1", "--keep-best", "2", "--metric", "loss"}), "[1,5,9]");
  EXPECT_EQ(kept({"--keep-last-n", "1", "--keep-best", "1", "--metric", "loss", "--higher-is-better"}), "[6,9]");
  EXPECT_EQ(list_directory(scratch() / "run").size(), 10U);
}

TEST(Gc, SparesWhatAJobMayBeWritingAndWhatIsNotOurs) {
  save_run({1, 1, 1, 1});
  truncate_step(3);
  leave_unfinished(1);
  const std::string live = leave_unfinished(4);
  write_file(scratch() / "run/notes.txt", "mine");
  EXPECT_TRUE(command({"gc", "run"}).is(0, {"0 steps and 1 leftover", "all steps stay"}));
  EXPECT_TRUE(command({"gc", "run", "--keep-last-n", "1"}).is(0, {"deleted run/step_00000000", "cannot be read"}));
  EXPECT_EQ(list_directory(scratch() / "run"), (Words{"notes.txt", "step_00000002", "step_00000003", live}));
}

TEST(Gc, RefusesRulesThatWouldLoseStepsByMistake) {
  save_run({1, 2, 3});
  EXPECT_TRUE(command({"gc", "run", "--keep-best", "1", "--metric", "los"}).is(2, {"no step has", "loss"}));
  EXPECT_TRUE(command({"gc", "run", "--keep-best", "1"}).is(2, {"--metric"}));
  EXPECT_TRUE(command({"gc", "run", "--keep-last-n", "-1"}).is(2));
  for (const char* number : {"", "0", "0x10", "1.5", "99999999999999999999"}) {
    EXPECT_TRUE(command({"gc", "run", "--keep-last-n", "1", "--keep-period", number}).is(2, {"above 0"})) << number;
  }
  EXPECT_TRUE(command({"gc", "run/step_00000001", "--keep-last-n", "1"}).is(2, {"one checkpoint"}));
  EXPECT_EQ(list_directory(scratch() / "run").size(), 3U);
}

}  // namespace
}  // namespace meshckpt::test
