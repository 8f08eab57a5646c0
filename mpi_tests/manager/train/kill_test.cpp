// Runs the real meshckpt-train under the real launcher, and kills it.

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <random>
#include <thread>

#include "harness/harness.hpp"
#include "manager/run/run_folder.hpp"
#include "meshckpt/reader.hpp"

namespace meshckpt::test {
namespace {

using namespace std::chrono_literals;
using Arguments = std::vector<std::string>;

/// One launch of the trainer, with its output in a file.
class Launch {
 public:
  Launch(int ranks, const Arguments& arguments) {
    // Killed launchers leave their files, and their ranks, to this test.
    setenv("OMPI_MCA_btl_vader_backing_directory", scratch().c_str(), 1);
    setenv("OMPI_MCA_btl_sm_backing_directory", scratch().c_str(), 1);
    setenv("OMPI_MCA_orte_tmpdir_base", scratch().c_str(), 1);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    Arguments words = {MPIEXEC, "-n", std::to_string(ranks), TRAINER};
    words.insert(words.end(), arguments.begin(), arguments.end());
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log_.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    const int error = posix_spawn(&launcher_, MPIEXEC, &files, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&files);
    if (error != 0) throw std::system_error(error, std::generic_category(), MPIEXEC);
  }
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch() { kill_all(); }

  [[nodiscard]] std::string output() const { return read_file(log_); }

  /// Whether `condition` came true within a minute.
  static bool await(const std::function<bool()>& condition) {
    const auto give_up = std::chrono::steady_clock::now() + 60s;
    while (!condition()) {
      if (std::chrono::steady_clock::now() > give_up) return false;
      std::this_thread::sleep_for(1ms);
    }
    return true;
  }

  int finish() {
    int status = -1;
    waitpid(std::exchange(launcher_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  /// SIGKILL for the ranks and their launcher. Returns once all have died.
  void kill_all() {
    if (launcher_ == 0) return;
    kill_family(std::exchange(launcher_, 0));
    while (wait(nullptr) > 0) continue;
  }

 private:
  /// MPICH's ranks are the launcher's grandchildren.
  static void kill_family(pid_t process) {
    kill(process, SIGSTOP);
    for (const pid_t child : children_of(process)) kill_family(child);
    kill(process, SIGKILL);
  }

  static std::vector<pid_t> children_of(pid_t parent) {
    std::vector<pid_t> children;
    for (const std::string& name : list_directory("/proc")) {
      std::string stat;
      if (std::isdigit(name[0]) == 0 || !std::getline(std::ifstream("/proc/" + name + "/stat"), stat)) continue;
      // "PID (NAME) S PARENT ..."
      if (std::stoi(stat.substr(stat.rfind(')') + 4)) == parent) children.push_back(std::stoi(name));
    }
    return children;
  }

  std::filesystem::path log_ = scratch() / "log";
  pid_t launcher_ = 0;
};

Arguments training(const std::filesystem::path& run, std::int64_t steps, std::int64_t save_every, bool collective) {
  return {"--dir",
          run,
          "--steps",
          std::to_string(steps),
          "--save-every",
          std::to_string(save_every),
          "--model-parallel",
          "2",
          "--writer",
          collective ? "collective" : "direct"};
}

Bytes whole_tensor(const Reader& reader, const TensorInfo& info) {
  Bytes bytes(info.bytes());
  reader.read(info.name, Box::whole(info.shape), bytes);
  return bytes;
}

void expect_same_training_state(const Reader& actual, const Reader& expected) {
  ASSERT_EQ(expected.tensors().size(), 12U);
  for (const TensorInfo& info : expected.tensors()) {
    EXPECT_TRUE(same_bits(whole_tensor(actual, info), whole_tensor(expected, info))) << info.name;
  }
  EXPECT_EQ(actual.value("loss"), expected.value("loss"));
  EXPECT_EQ(actual.per_rank("dropout"), expected.per_rank("dropout"));
  EXPECT_EQ(actual.feeds("input"), expected.feeds("input"));
}

std::int64_t latest_step_of(const std::filesystem::path& run) {
  const auto steps = internal::list_run(run).committed;
  return steps.empty() ? 0 : steps.back().step;
}

TEST(Train, KilledAtTwentyRandomMomentsItEndsBitIdentical) {
  const auto seed = ::testing::UnitTest::GetInstance()->random_seed();
  SCOPED_TRACE("--gtest_random_seed=" + std::to_string(seed));
  std::mt19937 random(seed);
  const std::filesystem::path run = scratch() / "killed";
  int kills_inside_a_save = 0;
  for (int kill = 0; kill < 20; ++kill) {
    const std::int64_t resumed = latest_step_of(run);
    const auto writer_before = internal::read_note(run / ".writer");
    Launch launch(4, training(run, 1000000, 2, kill % 2 == 0));
    // Most kills fall among the saves. One in four falls just after the folder is taken over, in or near the restore.
    const bool early = random() % 4 == 0;
    ASSERT_TRUE(Launch::await([&] {
      return early ? internal::read_note(run / ".writer") != writer_before : latest_step_of(run) > resumed;
    })) << launch.output();
    std::this_thread::sleep_for(std::chrono::microseconds(random() % (early ? 10000 : 60000)));
    // Where saves are short beside the steps, chance may meet none, so the later kills take aim.
    if (kill >= 5 && kills_inside_a_save == 0) {
      ASSERT_TRUE(Launch::await([&] { return !internal::list_run(run).unfinished.empty(); })) << launch.output();
    }
    launch.kill_all();
    EXPECT_EQ(launch.output().find("meshckpt"), std::string::npos) << launch.output();
    EXPECT_GE(latest_step_of(run), resumed);
    kills_inside_a_save += internal::list_run(run).unfinished.empty() ? 0 : 1;
  }
  EXPECT_GT(kills_inside_a_save, 0);

  // Past the end of an epoch, whatever the kills let through.
  const std::int64_t last = latest_step_of(run) + 70;
  Launch resumed(4, training(run, last, 50, false));
  ASSERT_EQ(resumed.finish(), 0) << resumed.output();
  EXPECT_NE(resumed.output().find("resuming at step " + std::to_string(last - 70)), std::string::npos);
  Launch uninterrupted(4, training(scratch() / "whole", last, last, true));
  ASSERT_EQ(uninterrupted.finish(), 0) << uninterrupted.output();

  const std::string name = internal::step_name(last);
  expect_same_training_state(Reader(run / name), Reader(scratch() / "whole" / name));
  const internal::RunListing left = internal::list_run(run);
  EXPECT_EQ(left.committed.size(), 3U);
  EXPECT_TRUE(left.unfinished.empty() && left.set_aside.empty() && left.trash.empty());
}

TEST(Train, ResumedOnOtherMeshesItGoesOnLearningFromTheSameInput) {
  const std::filesystem::path run = scratch() / "resized";
  ASSERT_EQ(Launch(4, training(run, 100, 100, true)).finish(), 0);
  const double loss_before = Reader(run / "step_00000100").value("loss").as_double();
  ASSERT_EQ(Launch(3, {"--dir", run, "--steps", "101", "--model-parallel", "3"}).finish(), 0);
  EXPECT_NEAR(Reader(run / "step_00000101").value("loss").as_double(), loss_before, 0.05 * loss_before);
  ASSERT_EQ(Launch(1, {"--dir", run, "--steps", "400"}).finish(), 0);
  ASSERT_EQ(Launch(1, {"--dir", scratch() / "whole", "--steps", "400"}).finish(), 0);

  const Reader resized(run / "step_00000400");
  const Reader whole(scratch() / "whole" / "step_00000400");
  EXPECT_EQ(resized.feeds("input"), whole.feeds("input"));
  EXPECT_LT(resized.value("loss").as_double(), loss_before);
}

}  // namespace
}  // namespace meshckpt::test
