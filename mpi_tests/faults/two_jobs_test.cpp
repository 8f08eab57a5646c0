// Ranks 0 and 1 are two jobs, each with a mesh of its own. The shim pauses each at a chosen file call, so that every
// order of their calls with up to three switches is tried. Rank 2 looks at the folder while they stand still, and so
// sees what their death at that moment would leave.

#include <fmt/core.h>

#include <atomic>
#include <random>
#include <set>

#include "faults/fault_test.hpp"

namespace meshckpt::test {
namespace {

struct Party {
  std::function<void()> act;
  /// Readers pause at any call, and writers at those that change or list names.
  bool is_reader = false;
};

struct Contest {
  /// The others run on the onlooker's rank.
  std::array<Party, 2> parties;
  std::function<void()> prepare;
  /// The newest version in the folder.
  std::function<std::int64_t()> look;
  /// The versions that may be there at any time, and at the end.
  std::set<std::int64_t> ever;
  std::function<std::set<std::int64_t>(bool first_succeeded, bool second_succeeded)> finally;
};

class TwoJobs : public FaultTest {
 protected:
  static constexpr int onlooker = 2;

  void SetUp() override {
    int level = 0;
    MPI_Query_thread(&level);
    if (ranks() != 3) GTEST_SKIP() << "needs 3 ranks";
    if (level != MPI_THREAD_MULTIPLE) MESHCKPT_MACHINE_LACKS("MPI_THREAD_MULTIPLE");
  }

  void try_all_orders(const std::string& name, const Contest& contest) {
    int orders = 0;
    for (const shim::Lacks& lacks : {shim::Lacks{}, shim::Lacks::everything()}) {
      shim::configure({.folder = rank() == onlooker ? "" : folder, .lacks = lacks});
      const std::vector<std::string> pauses = gather_all(std::to_string(try_order(contest, -1, -1)));
      std::mt19937 random(1);
      for (int first = 0; first < std::stoi(pauses[0]); ++first) {
        for (int second = 0; second <= std::stoi(pauses[1]); ++second) {
          if (random() % whole_or_quick(1, 16) != 0) continue;
          SCOPED_TRACE(fmt::format("exchange {}, pauses at {} and {}", !lacks.exchange, first, second));
          try_order(contest, first, second);
          ++orders;
        }
      }
    }
    print_count(fmt::format("{} orders of the file calls of {}", orders, name));
  }

  Party saver(std::int64_t version, bool overwrite) {
    return {[=, this] {
      save(path, own.at(version), {.overwrite = overwrite, .writer = Writer::direct, .storage = Model::storage()});
    }};
  }

  Party trainer(std::int64_t step, std::int64_t version) {
    return {[=, this] {
      Checkpointer run(alone, {.dir = path, .keep_last_n = 1, .background = false, .writer = Writer::direct});
      run.save(step, own.at(version));
      run.close();
    }};
  }

  std::int64_t latest_version() {
    return Checkpointer(alone, {.dir = path, .read_only = true}).restore(own.poisoned()) ? own.version() : 0;
  }

  /// Of jobs that write versions 2 and 3.
  static std::set<std::int64_t> a_winners_or(std::int64_t before, bool first_succeeded, bool second_succeeded) {
    if (first_succeeded && second_succeeded) return {2, 3};
    return {first_succeeded ? 2 : second_succeeded ? 3 : before};
  }

  const Mesh alone{MPI_COMM_SELF, {{"x", 1}}, quiet()};
  Model own{alone};

 private:
  /// Returns how often this rank's party could have paused.
  int try_order(const Contest& contest, int first_pause, int second_pause) {
    barrier();
    if (rank() == onlooker) {
      for (const std::string& name : list_directory(folder)) std::filesystem::remove_all(folder / name);
      contest.prepare();
    }
    barrier();
    std::atomic<int> pauses = 0;
    std::string result;
    // Between barriers: the first runs, the second runs, a look, the first ends, a look, the second ends.
    if (rank() == 0) {
      result = act(contest.parties[0], pauses, first_pause, 3);
      pass_barriers(2);
    } else if (rank() == 1) {
      pass_barriers(1);
      result = act(contest.parties[1], pauses, second_pause, 4);
    } else {
      for (int look = 0; look < 2; ++look) {
        pass_barriers(2);
        expect_one_of(contest, contest.ever);
      }
      pass_barriers(1);
    }
    const std::vector<std::string> results = gather_all(result);
    SCOPED_TRACE(results[0] + "; " + results[1]);
    if (rank() == onlooker) expect_one_of(contest, contest.finally(results[0].empty(), results[1].empty()));
    return pauses;
  }

  static std::string act(const Party& party, std::atomic<int>& pauses, int pause_at, int barriers) {
    shim::set_hook([&](const shim::Call& call) {
      const bool opens_folder = std::string_view(call.name) == "open" && std::filesystem::is_directory(call.path);
      const bool may_pause =
          party.is_reader ? std::string_view(call.name) != "close" : opens_folder || call.effect == shim::Effect::names;
      if (may_pause && pauses++ == pause_at) pass_barriers(barriers);
      return shim::Verdict{};
    });
    const std::optional<Error> error = error_of(party.act);
    shim::set_hook({});
    if (pause_at < 0 || pause_at >= pauses) pass_barriers(barriers);
    EXPECT_TRUE(!error || error->code() == ErrorCode::conflict || error->code() == ErrorCode::already_exists)
        << error->what();
    return error ? error->what() : "";
  }

  static void pass_barriers(int count) {
    for (int passed = 0; passed < count; ++passed) barrier();
  }

  static void expect_one_of(const Contest& contest, const std::set<std::int64_t>& versions) {
    std::int64_t version = -1;
    const std::optional<Error> error = error_of([&] { version = contest.look(); });
    EXPECT_TRUE(versions.contains(version)) << "version " << version << " " << (error ? error->what() : "");
  }
};

TEST_F(TwoJobs, ThatSaveToOneNewPathHaveOneWinner) {
  try_all_orders("two saves to one path", {.parties = {saver(2, false), saver(3, false)},
                                           .prepare = [] {},
                                           .look = [&] { return own.version_in(path); },
                                           .ever = {0, 2, 3},
                                           .finally =
                                               [](bool first, bool second) {
                                                 EXPECT_NE(first, second);
                                                 return a_winners_or(0, first, second);
                                               }});
}

TEST_F(TwoJobs, ThatReplaceOneCheckpointNeverLoseOrMixIt) {
  try_all_orders("two overwrites", {.parties = {saver(2, true), saver(3, true)},
                                    .prepare = saver(1, false).act,
                                    .look = [&] { return own.version_in(path); },
                                    .ever = {1, 2, 3},
                                    .finally = [](bool first, bool second) { return a_winners_or(1, first, second); }});
}

TEST_F(TwoJobs, ThatWriteOneRunNeverLoseOrMixAStep) {
  try_all_orders("two writing Checkpointers",
                 {.parties = {trainer(2, 2), trainer(2, 3)},
                  .prepare = trainer(1, 1).act,
                  .look = [&] { return latest_version(); },
                  .ever = {1, 2, 3},
                  .finally = [](bool first, bool second) { return a_winners_or(1, first, second); }});
}

TEST_F(TwoJobs, AnEvaluatorBesideRetentionAlwaysGetsAWholeStep) {
  const Party evaluator{[&] { EXPECT_GT(latest_version(), 0); }, true};
  try_all_orders("an evaluator and retention", {.parties = {evaluator, trainer(2, 2)},
                                                .prepare = trainer(1, 1).act,
                                                .look = [&] { return latest_version(); },
                                                .ever = {1, 2},
                                                .finally =
                                                    [](bool first, bool second) {
                                                      EXPECT_TRUE(first && second);
                                                      return std::set<std::int64_t>{2};
                                                    }});
}

TEST_F(TwoJobs, ARestoreBesideAnOverwriteGetsAWholeCheckpointOrAConflict) {
  const Party reader{[&] { EXPECT_GT(own.version_in(path), 0); }, true};
  try_all_orders("a restore and an overwrite", {.parties = {reader, saver(2, true)},
                                                .prepare = saver(1, false).act,
                                                .look = [&] { return own.version_in(path); },
                                                .ever = {1, 2},
                                                .finally = [](bool, bool) { return std::set<std::int64_t>{2}; }});
}

}  // namespace
}  // namespace meshckpt::test
