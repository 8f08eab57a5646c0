#include <chrono>
#include <thread>

#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

using namespace std::chrono_literals;

class IdleCalls : public RunTest {
 protected:
  void SetUp() override {
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    if (level != MPI_THREAD_MULTIPLE || ranks() == 1) GTEST_SKIP() << "it needs several ranks that may have threads";
  }

  /// Waits without any MPI call, as a rank in a long training step does.
  static bool others_sign_in(const std::filesystem::path& folder) {
    const auto end = std::chrono::steady_clock::now() + 20s;
    while (std::ssize(list_directory(folder)) < ranks() - 1) {
      if (std::chrono::steady_clock::now() > end) return false;
      std::this_thread::sleep_for(5ms);
    }
    return true;
  }
};

TEST_F(IdleCalls, DoNotWaitForARankThatIsWithinTheLag) {
  for (const int lag : {1, 3}) {
    const std::filesystem::path passed = scratch() / std::to_string(lag);
    on_rank_zero([&] { std::filesystem::create_directory(passed); });
    Checkpointer checkpointer(mesh, {.dir = dir, .save_policy = at_steps({}), .agreement_lag = lag});
    // So rank 0 is back at work before its vote can end.
    if (rank() != 0) std::this_thread::sleep_for(50ms);
    checkpointer.save(1, state);
    EXPECT_TRUE(rank() != 0 || others_sign_in(passed)) << "with a lag of " << lag;
    for (int step = 2; step <= 1 + lag; ++step) checkpointer.save(step, state);
    write_file(passed / std::to_string(rank()), "");
  }
}

}  // namespace
}  // namespace meshckpt::test
