#include <future>
#include <stdexcept>
#include <thread>

#include "group/mpi.hpp"
#include "manager/run/hooks.hpp"
#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

constexpr auto hook_patience = std::chrono::seconds(60);

class OnDurable : public RunTest, public ::testing::WithParamInterface<bool> {
 protected:
  CheckpointerOptions with_hook(DurableCallback hook) const {
    return {.dir = dir, .keep_last_n = 1, .background = GetParam(), .on_durable = std::move(hook)};
  }
  CheckpointerOptions with_command(std::vector<std::string> words) const {
    return {.dir = dir, .background = GetParam(), .on_durable_command = std::move(words)};
  }
};

TEST_P(OnDurable, GetsEachStepOnceOnRankZero) {
  Steps seen;
  Checkpointer checkpointer(mesh, with_hook([&](std::int64_t step, const std::filesystem::path& path) {
                              if (path == step_path(step) && std::filesystem::exists(path / "state.h5"))
                                seen.push_back(step);
                            }));
  offer(checkpointer, {1, 2, 3, 3});
  checkpointer.close();
  EXPECT_EQ(seen, rank() == 0 ? Steps({1, 2, 3}) : Steps());
}

TEST_P(OnDurable, NeedsNoLaterCall) {
  if (GetParam() && !internal::mpi_allows_threads())
    GTEST_SKIP() << "At this thread level the commit needs later calls.";
  std::promise<void> called;
  Checkpointer checkpointer(mesh, with_hook([&](std::int64_t, const std::filesystem::path&) { called.set_value(); }));
  offer(checkpointer, {1});
  on_rank_zero([&] { EXPECT_EQ(called.get_future().wait_for(hook_patience), std::future_status::ready); });
  checkpointer.close();
}

TEST_P(OnDurable, HoldsUpNoSaveAndKeepsItsStep) {
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  Steps still_there;
  Checkpointer checkpointer(mesh, with_hook([&](std::int64_t step, const std::filesystem::path& path) {
                              const bool in_time = released.wait_for(hook_patience) == std::future_status::ready;
                              if (in_time && std::filesystem::exists(path / "state.h5")) still_there.push_back(step);
                            }));
  offer(checkpointer, {1, 2, 3, 4});
  poll_until_idle(checkpointer);
  release.set_value();
  checkpointer.wait();
  EXPECT_EQ(still_there, rank() == 0 ? Steps({1, 2, 3, 4}) : Steps());
  EXPECT_EQ(checkpointer.steps(), Steps{4});
  checkpointer.close();
}

TEST_P(OnDurable, DoesNotRunForASaveThatFails) {
  bool called = false;
  Checkpointer checkpointer(mesh, with_hook([&](std::int64_t, const std::filesystem::path&) { called = true; }));
  EXPECT_TRUE(fails_everywhere(ErrorCode::callback, [&] {
    checkpointer.save(1, state, {.progress = fail_on_last_rank()});
    checkpointer.wait();
  }));
  checkpointer.close();
  EXPECT_FALSE(called);
}

TEST_P(OnDurable, AFailureIsAWarning) {
  CheckpointerOptions options = with_command({"sh", "-c", "exit 3"});
  options.on_durable = [](std::int64_t, const std::filesystem::path&) { throw std::runtime_error("no network"); };
  Checkpointer checkpointer(mesh, options);
  offer(checkpointer, {1, 2});
  checkpointer.close();
  EXPECT_EQ(warned("no network") && warned("step 2 is durable") && warned("status 3"), rank() == 0);
  EXPECT_TRUE(stored_whole(2));
}

TEST_P(OnDurable, TheCommandGetsThePathAsOneArgumentAndIsNoRank) {
  const std::filesystem::path told = scratch() / "told";
  const char* script = R"(printf '%s|' $# "$1" "$OMPI_COMM_WORLD_SIZE$PMIX_RANK$PMI_RANK" >>"$0")";
  CheckpointerOptions options = with_command({"sh", "-c", script, told});
  options.dir = scratch() / "a b; $(false) '*'";
  Checkpointer checkpointer(mesh, options);
  offer(checkpointer, {1});
  checkpointer.close();
  on_rank_zero([&] { EXPECT_EQ(read_file(told), "1|" + checkpointer.path(1).string() + "||"); });
}

TEST_P(OnDurable, AMissingProgramDoesNotDisplaceTheWriter) {
  Checkpointer running(mesh, {.dir = dir});
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { Checkpointer(mesh, with_command({"cp -r"})); },
                               {"no program 'cp -r'", "no shell"}));
  offer(running, {1});
  running.close();
  EXPECT_TRUE(stored_whole(1));
}

TEST_P(OnDurable, AHookThatRankZeroLacksIsRefused) {
  if (ranks() == 1) GTEST_SKIP() << "It needs two ranks.";
  CheckpointerOptions options = with_hook({});
  if (rank() == 1) options.on_durable = [](std::int64_t, const std::filesystem::path&) {};
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { Checkpointer(mesh, options); },
                               {"on_durable is given only on other ranks"}));
}

TEST(HookQueue, SkipsWhatHasWaitedTooLongButNeverTheNewest) {
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  Steps seen;
  std::vector<std::string> warnings;
  const auto hook = [&](std::int64_t step, const std::filesystem::path&) {
    released.wait();
    seen.push_back(step);
  };
  const internal::Logger log([&](LogLevel, std::string_view message) { warnings.emplace_back(message); });
  internal::Hooks hooks({.on_durable = hook}, std::chrono::milliseconds(50), log);
  for (const int step : {1, 2, 3, 4}) hooks.announce(step, "step");
  std::this_thread::sleep_for(std::chrono::milliseconds(60));
  release.set_value();
  hooks.wait([](bool) {});
  EXPECT_EQ(seen, Steps({1, 4}));
  ASSERT_EQ(warnings.size(), 2);
  EXPECT_NE(warnings[1].find("skipped for step 3"), std::string::npos) << warnings[1];
}

INSTANTIATE_TEST_SUITE_P(Modes, OnDurable, ::testing::Bool(),
                         [](const auto& mode) { return mode.param ? "background" : "blocking"; });

}  // namespace
}  // namespace meshckpt::test
