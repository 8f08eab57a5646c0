#include "base/lanes.hpp"

#include <atomic>
#include <future>
#include <latch>
#include <set>

#include "base/errors.hpp"
#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

using namespace internal;

TEST(Lanes, RunAsManyJobsAtOnceAsThereAreLanesEachOnItsOwn) {
  std::latch all_running(3);
  std::vector<std::size_t> lane_of_job(3);
  Lanes lanes("test", 3);
  std::vector<Job> jobs;
  jobs.reserve(3);
  for (std::size_t& own : lane_of_job) {
    jobs.push_back(lanes.give([&](std::size_t lane) {
      own = lane;
      all_running.arrive_and_wait();
    }));
  }
  for (const Job& job : jobs) job.finish();
  EXPECT_EQ(std::set(lane_of_job.begin(), lane_of_job.end()), (std::set<std::size_t>{0, 1, 2}));
}

TEST(Lanes, HandAFailureToWhoeverFinishesTheJob) {
  for (const std::size_t count : {0, 2}) {
    Lanes lanes("test", count);
    const Job job = lanes.give([](std::size_t) { fail(ErrorCode::io, "it broke"); });
    EXPECT_TRUE(fails(ErrorCode::io, [&] { job.finish(); }, {"it broke"}));
  }
}

TEST(Lanes, NeverRunAJobThatWasDroppedBeforeItsTurn) {
  std::promise<void> gate;
  const std::future<void> opened = gate.get_future();
  std::atomic<int> runs = 0;
  Lanes lanes("test", 1);
  const Job first = lanes.give([&](std::size_t) {
    opened.wait();
    ++runs;
  });
  (void)lanes.give([&](std::size_t) { runs += 10; });
  EXPECT_FALSE(first.done());
  gate.set_value();
  lanes.join();
  EXPECT_EQ(runs, 1);
}

}  // namespace
}  // namespace meshckpt::test
