#include "support.hpp"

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
  EXPECT_EQ(linked_among(checkpointer, {1, 2}), (Steps{2}));
  base.fill(78);
  EXPECT_EQ(linked_among(checkpointer, {3, 4}), (Steps{4}));
  base.poison();
  EXPECT_EQ(checkpointer.restore(state), 4);
  EXPECT_TRUE(base.holds_pattern(78));
  EXPECT_EQ(linked_among(checkpointer, {5, 6}), (Steps{6}));
}

TEST_F(FrozenSteps, AreNeverLinkedOnRequest) {
  Checkpointer checkpointer(mesh, {.dir = dir, .rewrite_frozen_every = 1});
  EXPECT_EQ(linked_among(checkpointer, {1, 2}), Steps{});
}

}  // namespace
}  // namespace meshckpt::test
