// How often a run folder is listed. A listing costs as much as the run has steps, on a server that all jobs share.

#include <fmt/format.h>

#include <atomic>
#include <chrono>
#include <memory>

#include "faults/fault_test.hpp"

namespace meshckpt::test {
namespace {

using namespace std::chrono_literals;

class Listings : public FaultTest {
 protected:
  Listings() { shim::configure({.folder = folder}); }

  /// How often this rank opens `dir` during `work`, apart from the times that it does so to sync it.
  static int count_during(const std::filesystem::path& dir, const std::function<void()>& work) {
    const auto listings = std::make_shared<std::atomic<int>>(0);
    shim::set_hook([=](const shim::Call& call) {
      if (call.path == dir && std::string_view(call.name) == "open") ++*listings;
      if (call.path == dir && call.effect == shim::Effect::store) --*listings;
      return shim::Verdict{};
    });
    work();
    shim::set_hook({});
    return *listings;
  }

  /// The listings that `thin_out` takes to leave one of `steps` steps.
  int count_to_delete(int steps, const std::function<void(Checkpointer&)>& thin_out) {
    const std::filesystem::path dir = folder / std::to_string(steps);
    Checkpointer writer(mesh, {.dir = dir, .keep_last_n = keep_all, .storage = Model::storage()});
    for (int step = 1; step <= steps; ++step) writer.save(step, model.at(step));
    writer.close();
    Checkpointer run(mesh, {.dir = dir, .keep_last_n = 1, .storage = Model::storage()});
    const int listings = count_during(dir, [&] { thin_out(run); });
    EXPECT_EQ(run.steps().size(), 1U);
    EXPECT_EQ(list_directory(dir).size(), 2U) << "the step and the writer's note";
    EXPECT_TRUE(rank() != 0 || listings > 0);
    return listings;
  }
};

TEST_F(Listings, OfAPlainSaveAreFewWhereNothingIsLeftOver) {
  const int listings = count_during(folder, [&] { save(path, model.at(1), {.storage = Model::storage()}); });
  // Before it writes and as it commits: once for a checkpoint that was moved aside, and once for leftovers.
  EXPECT_EQ(listings, rank() == 0 ? 4 : 0);
}

TEST_F(Listings, OfRetentionDoNotGrowWithTheStepsThatItDeletes) {
  const auto save_another = [&](Checkpointer& run) {
    run.save(100, model.at(100));
    run.wait();
  };
  const int few = count_to_delete(2, save_another);
  EXPECT_EQ(count_to_delete(12, save_another), few);
}

TEST_F(Listings, OfARollBackDoNotEither) {
  const auto roll_back = [](Checkpointer& run) { run.roll_back(1); };
  const int few = count_to_delete(2, roll_back);
  EXPECT_EQ(count_to_delete(12, roll_back), few);
}

TEST_F(Listings, OfAnEvaluatorStayRareInALoopOfShortWaits) {
  on_rank_zero([&] { std::filesystem::create_directory(path); });
  Checkpointer evaluator(mesh, {.dir = path, .read_only = true});
  EXPECT_EQ(evaluator.wait_for_step(std::nullopt, 1200ms), std::nullopt);
  constexpr int waits = 4;
  const int listings = count_during(path, [&] {
    for (int wait = 0; wait < waits; ++wait) EXPECT_EQ(evaluator.wait_for_step(std::nullopt, 100ms), std::nullopt);
  });
  // One at the end of each wait, and one at its start if the machine has stalled since the last.
  EXPECT_LE(listings, 2 * waits);
  EXPECT_GE(listings, rank() == 0 ? waits : 0);
}

class ListingsOfALongRun : public Listings {
 protected:
  /// After so many steps, by tens up to 21,000 and all links to the same files, it saves one more.
  void open_run_of(int steps) {
    model.save_as(path, 1);
    on_rank_zero([&] {
      std::filesystem::create_directory(dir);
      for (int step = 21'000; step > 21'000 - 10 * steps; step -= 10) {
        using enum std::filesystem::copy_options;
        std::filesystem::copy(path, folder_of(step), recursive | create_hard_links);
      }
    });
    shim::configure({.folder = folder, .poses_as = NFS_SUPER_MAGIC});
    run.emplace(mesh, options);
    save_step(21'001);
  }

  [[nodiscard]] std::filesystem::path folder_of(int step) const { return dir / fmt::format("step_{:08}", step); }

  void save_step(int step) {
    run->save(step, model.at(step));
    run->wait();
  }

  const std::filesystem::path dir = folder / "run";
  const CheckpointerOptions options{.dir = dir, .keep_last_n = 2, .keep_period = 10, .storage = Model::storage()};
  std::optional<Checkpointer> run;
};

TEST_F(ListingsOfALongRun, AreNotNeededToSaveAndDelete) {
  open_run_of(1300);
  const int listings = count_during(dir, [&] {
    for (const int step : {21'002, 21'003, 21'004}) save_step(step);
  });
  EXPECT_EQ(listings, 0);
  const std::vector<std::int64_t> steps = run->steps();
  EXPECT_EQ(std::vector(steps.begin() + 1299, steps.end()), (std::vector<std::int64_t>{21'000, 21'003, 21'004}));

  on_rank_zero([&] { std::filesystem::remove_all(folder_of(21'004)); });
  save_step(21'005);
  EXPECT_TRUE(exists(folder_of(21'003))) << "a step that somebody has deleted must not count as kept";
}

TEST_F(ListingsOfALongRun, AreNotNeededToLearnOfALaterWriterDespiteAStaleNote) {
  open_run_of(300);
  const std::string stale = folder / "stale-note";
  on_rank_zero([&] { std::filesystem::copy_file(dir / ".writer", stale); });
  const Checkpointer later(mesh, options);
  std::atomic<bool> was_listed = false;
  shim::set_hook([&](const shim::Call& call) {
    const bool opens = std::string_view(call.name) == "open";
    if (opens && call.path == dir) was_listed = true;
    return shim::Verdict{.opens_instead = opens && !was_listed && call.path.ends_with("/.writer") ? stale : ""};
  });
  EXPECT_TRUE(fails_everywhere(ErrorCode::conflict, [&] { save_step(21'002); }));
  shim::set_hook({});
  EXPECT_FALSE(exists(folder_of(21'002)));
}

}  // namespace
}  // namespace meshckpt::test
