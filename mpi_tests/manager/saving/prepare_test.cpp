#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

using Preparing = RunTest;

TEST_F(Preparing, StoresNothingAndSpoilsNoSaveBeforeOrAfter) {
  std::int64_t step = 0;
  for (const bool background : {false, true}) {
    Checkpointer checkpointer(mesh, {.dir = dir, .keep_last_n = keep_all, .background = background});
    const std::vector<std::string> names = visible_names();
    checkpointer.prepare(state);
    EXPECT_EQ(visible_names(), names);
    EXPECT_FALSE(checkpointer.last_report());
    for (int pass = 0; pass < 2; ++pass) {
      train_to(++step);
      EXPECT_TRUE(checkpointer.save(step, state));
      checkpointer.prepare(state);
      EXPECT_TRUE(stored_whole(step));
    }
  }
}

TEST_F(Preparing, ForAnotherStateCostsOnlyTime) {
  Checkpointer checkpointer(mesh, {.dir = dir});
  State smaller(mesh);
  smaller.add("model/columns", tiny.tensor());
  checkpointer.prepare(smaller);
  train_to(1);
  checkpointer.save(1, state);
  checkpointer.close();
  EXPECT_TRUE(stored_whole(1));
}

TEST_F(Preparing, FindsAMistakeInTheStateOnAllRanks) {
  Checkpointer checkpointer(mesh, {.dir = dir});
  std::vector<float> part(2);
  State with_a_hole(mesh);
  with_a_hole.add("w", Tensor::pieces(DType::float32, {3}, {{Box{{0}, {2}}, std::span(part)}}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { checkpointer.prepare(with_a_hole); },
                               {"cannot prepare to save", "hole"}));
  train_to(1);
  EXPECT_TRUE(checkpointer.save(1, state));
}

TEST_F(Preparing, IsRefusedToAnEvaluator) {
  Checkpointer evaluator(mesh, {.dir = dir, .read_only = true});
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { evaluator.prepare(state); }, {"prepare"}));
}

}  // namespace
}  // namespace meshckpt::test
