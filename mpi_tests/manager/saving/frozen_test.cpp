#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

class FrozenSteps : public RunTest {
 protected:
  FrozenSteps() { state.add("base", base.tensor().frozen()); }

  /// Saves each step, and returns those that linked the frozen tensor.
  Steps linked_among(Checkpointer& checkpointer, const Steps& steps) {
    Steps linked;
    for (const std::int64_t step : steps) {
      offer(checkpointer, {step});
      checkpointer.wait();
      if (checkpointer.last_report().value().linked_bytes > 0) linked.push_back(step);
    }
    return linked;
  }

  Shard base{mesh, DType::float32, {200, 301}, "-, model", 77};
};

TEST_F(FrozenSteps, AreLinkedRewrittenEveryFewSavesAndOutliveRetention) {
  for (const bool background : {true, false}) {
    const std::int64_t first = background ? 1 : 11;
    Checkpointer checkpointer(mesh,
                              {.dir = dir, .keep_last_n = 1, .background = background, .rewrite_frozen_every = 3});
    EXPECT_EQ(linked_among(checkpointer, count_up(first, first + 5)), (Steps{first + 1, first + 2, first + 4}));
    base.poison();
    EXPECT_TRUE(stored_whole(first + 4));
    EXPECT_TRUE(base.holds_pattern(77));
  }
}

TEST_F(FrozenSteps, AreRewrittenWhenTheyChangeAndAfterARestore) {
  Checkpointer checkpointer(mesh, {.dir = dir, .borrow = true});
  EXPECT_EQ(linked_among(checkpointer, {1, 2, 3}), (Steps{3}));
  base.fill(78);
  EXPECT_EQ(linked_among(checkpointer, {4, 5, 6, 7}), (Steps{6, 7}));
  base.poison();
  EXPECT_EQ(checkpointer.restore(state), 7);
  EXPECT_TRUE(base.holds_pattern(78));
  EXPECT_EQ(linked_among(checkpointer, {8, 9, 10}), (Steps{10}));
}

TEST_F(FrozenSteps, NeverShareTheirFileWithTheStepKeptBefore) {
  int number = 0;
  for (CheckpointerOptions options : std::vector<CheckpointerOptions>{{},
                                                                      {.keep_last_n = 3},
                                                                      {.keep_last_n = 1, .keep_period = 3},
                                                                      {.keep_last_n = 1, .keep_every_n_steps = 100}}) {
    options.dir = dir / std::to_string(++number);
    options.rewrite_frozen_every = 4;
    Checkpointer checkpointer(mesh, options);
    int links = 0;
    for (const std::int64_t step : count_up(1, 10)) {
      links += linked_among(checkpointer, {step}).empty() ? 0 : 1;
      const Steps kept = checkpointer.steps();
      if (kept.size() < 2 || rank() != 0) continue;
      const auto frozen_file = [&](std::int64_t of) { return checkpointer.path(of) / "part-0001.h5"; };
      EXPECT_FALSE(equivalent(frozen_file(step), frozen_file(kept[kept.size() - 2]))) << number << " at " << step;
    }
    EXPECT_GE(links, 5) << number;
  }
}

TEST_F(FrozenSteps, LeaveAStepToRestoreWhenTheirFileIsDamaged) {
  Checkpointer checkpointer(mesh, {.dir = dir});
  linked_among(checkpointer, {1, 2});
  damage(2, "base");
  EXPECT_EQ(linked_among(checkpointer, {3, 4}), (Steps{3, 4}));
  base.poison();
  EXPECT_EQ(checkpointer.restore(state), 3);
  EXPECT_TRUE(base.holds_pattern(77));
}

TEST_F(FrozenSteps, AreStillLinkedWhenOtherStatesAreSavedOnTheMesh) {
  Checkpointer checkpointer(mesh, {.dir = dir});
  Checkpointer other(mesh, {.dir = scratch() / "other"});
  const State small = State(mesh).add("tiny", tiny.tensor());
  for (const std::int64_t step : count_up(1, 5)) {
    EXPECT_EQ(linked_among(checkpointer, {step}).empty(), step <= 2);
    save(scratch() / "small", small, {.overwrite = true});
    other.save(step, small);
  }
}

TEST_F(FrozenSteps, AreNeverLinkedOnRequest) {
  Checkpointer checkpointer(mesh, {.dir = dir, .rewrite_frozen_every = 1});
  EXPECT_EQ(linked_among(checkpointer, {1, 2}), Steps{});
}

}  // namespace
}  // namespace meshckpt::test
