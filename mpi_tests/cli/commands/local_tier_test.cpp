#include "cli/command.hpp"
#include "meshckpt/checkpointer.hpp"

namespace meshckpt::test {
namespace {

Weights weights_at(std::int64_t step) {
  return patterned("w", DType::float32, {300, 1000}, step);
}

/// A job that resumes at `from`, if that is not 0, saves the steps up to `last` in the folder "host" alone, and dies.
void train_and_die(std::int64_t from, std::int64_t last) {
  std::filesystem::create_directories(scratch() / "host");
  const Mesh mesh(MPI_COMM_WORLD, {{"x", -1}});
  Weights weights = weights_at(0);
  State state(mesh);
  state.add("w", Tensor::pieces(weights.dtype, weights.shape, {{Box::whole(weights.shape), weights.bytes.data()}}));
  Checkpointer checkpointer(
      mesh, {.dir = scratch() / "run", .save_policy = at_steps({}), .local = {.dir = scratch() / "host", .copies = 1}});
  if (from != 0) checkpointer.restore(state, {.step = from});
  for (std::int64_t step = from + 1; step <= last; ++step) {
    std::ranges::copy(weights_at(step).bytes, weights.bytes.begin());
    checkpointer.save(step, state, {.metrics = {{"loss", 0.5}}});
  }
  checkpointer.wait();
  checkpointer.abandon();
}

std::filesystem::path file_of(std::int64_t step) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(scratch() / "host")) {
    if (entry.path().filename().string().starts_with(std::to_string(step) + ".")) return entry.path();
  }
  throw std::runtime_error("the host has no file of that step");
}

TEST(LsLocal, ListsWhatThisHostHolds) {
  train_and_die(0, 3);
  EXPECT_TRUE(command({"ls", "run", "--local-dir", "host"}).is(0, {"STEP", "COPIES", "1.1 MiB"}));
  const Outcome listed = command({"ls", "run", "--local-dir", "host", "--json"});
  EXPECT_EQ(listed.json("/steps/0/step"), "2");
  EXPECT_EQ(listed.json("/steps/1"),
            R"({"copied_bytes":0,"details":[],"files":1,"own_bytes":1200000,"status":"ok","step":3})");
  EXPECT_TRUE(command({"ls", "run", "--local-dir", "."}).is(0, {"holds no local step"}));
}

TEST(LsLocal, FindsTruncatedFilesAndOnRequestDamagedBlocks) {
  train_and_die(0, 2);
  std::filesystem::resize_file(file_of(1), 1000);
  flip_bit(file_of(2), 5000);
  const Outcome quick = command({"ls", "run", "--local-dir", "host", "--json"});
  EXPECT_TRUE(quick.is(1));
  EXPECT_EQ(quick.json("/steps/0/status"), R"("damaged")");
  EXPECT_EQ(quick.json("/steps/1/status"), R"("ok")");
  EXPECT_EQ(command({"ls", "run", "--local-dir", "host", "--verify", "--json"}).json("/steps/1/status"),
            R"("damaged")");
}

TEST(LsLocal, CallsAStepVoidOnceALaterJobHasRedoneIt) {
  train_and_die(0, 2);
  const std::filesystem::path given_up = file_of(2);
  const std::string content = read_file(given_up);
  train_and_die(1, 2);
  write_file(given_up, content);
  EXPECT_TRUE(command({"ls", "run", "--local-dir", "host"}).is(0, {"2  void", "2  ok"}));
}

TEST(Drain, MakesTheNewestLocalStepACheckpointAndFreesTheHost) {
  train_and_die(0, 3);
  EXPECT_TRUE(command_on_three_ranks({"drain", "run", "--local-dir", "host"})
                  .is(0, {"drained local step 3 to run/step_00000003"}));
  EXPECT_EQ(load_weights("run/step_00000003"), std::vector{weights_at(3)});
  EXPECT_EQ(command({"ls", "run", "--json"}).json("/steps/0/metrics"), R"({"loss":0.5})");
  EXPECT_TRUE(command({"ls", "run", "--local-dir", "host"}).is(0, {"holds no local step"}));
  EXPECT_TRUE(command({"drain", "run", "--local-dir", "host"}).is(0, {"nothing was drained"}));
}

TEST(Drain, TakesTheStepBeforeADamagedOneAndSaysSo) {
  train_and_die(0, 2);
  flip_bit(file_of(2), 5000);
  const Outcome drained = command({"drain", "run", "--local-dir", "host", "--json"});
  EXPECT_TRUE(drained.is(0, {"local step 2 is not whole"}));
  EXPECT_EQ(drained.json(""), R"({"lost_step":2,"path":"run/step_00000001","step":1})");
  EXPECT_EQ(load_weights("run/step_00000001"), std::vector{weights_at(1)});
}

TEST(Drain, FailsAndKeepsTheFilesIfNoStepIsWhole) {
  train_and_die(0, 1);
  flip_bit(file_of(1), 5000);
  EXPECT_TRUE(command({"drain", "run", "--local-dir", "host"}).is(1, {"not whole", "nothing was drained"}));
  EXPECT_TRUE(std::filesystem::exists(file_of(1)));
}

TEST(Drain, DeletesNoSharedStep) {
  for (const std::int64_t step : {1, 2, 3}) save_weights("run/step_0000000" + std::to_string(step), {weights_at(step)});
  train_and_die(3, 4);
  EXPECT_TRUE(command({"drain", "run", "--local-dir", "host"}).is(0, {"drained local step 4"}));
  for (const std::int64_t step : {1, 2, 3, 4}) {
    EXPECT_EQ(load_weights("run/step_0000000" + std::to_string(step)), std::vector{weights_at(step)});
  }
}

TEST(Drain, NeedsARunFolderAndALocalOne) {
  EXPECT_TRUE(command({"drain", "run", "--local-dir", "host"}).is(2, {"No such file"}));
  EXPECT_FALSE(std::filesystem::exists(scratch() / "run"));
  EXPECT_TRUE(command({"drain", "run"}).is(2, {"--local-dir"}));
}

}  // namespace
}  // namespace meshckpt::test
