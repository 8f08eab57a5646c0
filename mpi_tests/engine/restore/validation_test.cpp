#include "engine/engine_test.hpp"

namespace meshckpt::test {
namespace {

/// The checkpoint holds "model/embed" (three float32), "model/lm_head" (`weights`) and the value "step".
class Validating : public EngineTest {
 protected:
  Validating() {
    const float stored[] = {1.5F, -2, 1e10F};
    const std::int64_t stored_step = 7;
    save(path, state_of(Tensor::sharded(stored, {3}, Layout()), "model/embed")
                   .add("model/lm_head", head.tensor())
                   .add("step", &stored_step));
    head.poison();
  }

  [[nodiscard]] State with_the_rest(const Tensor& embed) {
    return state_of(embed, "model/embed").add("model/lm_head", head.tensor()).add("step", &step);
  }

  /// Collective. Also checks that nothing has changed.
  [[nodiscard]] ::testing::AssertionResult is_refused(const State& state, Validation validation, Phrases phrases,
                                                      ErrorCode code = ErrorCode::mismatch) {
    auto result = fails_everywhere(
        code, [&] { restore(path, state, validating(validation)); }, phrases);
    if (result && (step != -1 || !head.holds_poison())) return ::testing::AssertionFailure() << "the state has changed";
    return result;
  }

  Shard head = weights();
  std::int64_t step = -1;
  std::vector<float> floats = std::vector<float>(3);
  std::vector<double> doubles = std::vector<double>(3);
};

constexpr Validation all_validations[] = {Validation::exact, Validation::exact_up_to_dtype, Validation::contains_state,
                                          Validation::contains_state_up_to_dtype};

TEST_F(Validating, CastsOnlyUpToDtype) {
  const State state = with_the_rest(Tensor::sharded(doubles, {3}, Layout()));
  for (const Validation strict : {Validation::exact, Validation::contains_state}) {
    EXPECT_TRUE(is_refused(state, strict, {"model/embed", "stored float32[3], state has float64[3]"}));
  }
  for (const Validation casting : {Validation::exact_up_to_dtype, Validation::contains_state_up_to_dtype}) {
    std::fill(doubles.begin(), doubles.end(), 0);
    restore(path, state, validating(casting));
    EXPECT_EQ(doubles, (std::vector{1.5, -2.0, 1e10}));
  }
}

TEST_F(Validating, NeverTakesADtypeForAnotherOfItsWidth) {
  EXPECT_TRUE(
      is_refused(with_the_rest(Tensor::sharded(DType::int32, floats, {3}, Layout())), Validation::exact, {"int32"}));
}

TEST_F(Validating, LetsTheCheckpointHoldMoreOnlyWithContainsState) {
  const State state = state_of(Tensor::sharded(floats, {3}, Layout()), "model/embed");
  for (const Validation exact : {Validation::exact, Validation::exact_up_to_dtype}) {
    EXPECT_TRUE(is_refused(state, exact, {"2 entries differ", "model/lm_head", "step"}));
  }
  for (const Validation partial : {Validation::contains_state, Validation::contains_state_up_to_dtype}) {
    floats[0] = 0;
    const RestoreReport report = restore(path, state, validating(partial));
    EXPECT_EQ(floats[0], 1.5F);
    EXPECT_EQ(report.restored, Names{"model/embed"});
    EXPECT_EQ(report.ignored, (Names{"model/lm_head", "step"}));
    EXPECT_EQ(sum_over_ranks(report.storage_bytes), 12);
  }
}

TEST_F(Validating, NeverAcceptsAnotherShapeOrAnEntryThatIsNotStored) {
  State with_more = with_the_rest(Tensor::sharded(floats, {3}, Layout()));
  if (is_last_rank()) with_more.add("extra", &step);
  for (const Validation validation : all_validations) {
    EXPECT_TRUE(is_refused(with_the_rest(Tensor::sharded(floats, {1, 3}, Layout())), validation, {"float32[1,3]"}));
    EXPECT_TRUE(is_refused(with_more, validation, {"extra", "not in the checkpoint"}));
  }
}

TEST_F(Validating, ListsAllDifferencesAtOnceAndSuggestsNames) {
  std::string text;
  const State state = state_of(Tensor::sharded(doubles, {3, 1}, Layout()), "model/embed")
                          .add("model/head", head.tensor())
                          .add("step", &text);
  EXPECT_TRUE(is_refused(state, contains_state,
                         {"cannot restore " + path.string(), "3 entries differ", "float64[3,1]",
                          "(closest: model/lm_head)", "stored an integer, state has string"}));
}

TEST_F(Validating, RefusesAnEntryOfAnotherKind) {
  TextSavable savable;
  const State state = State(mesh).add("model/embed", &step).add_per_rank("step", savable);
  EXPECT_TRUE(is_refused(state, contains_state, {"stored a tensor, state has a value", "stored a value"}));
}

TEST_F(Validating, RefusesToRestoreIntoConstMemoryOnAnyRank) {
  const Buffer buffer = is_last_rank() ? Buffer(std::as_const(floats)) : Buffer(floats);
  EXPECT_TRUE(is_refused(with_the_rest(Tensor::sharded(DType::float32, buffer, {3}, Layout())), Validation::exact,
                         {"model/embed", "const"}, ErrorCode::invalid_argument));
  EXPECT_TRUE(is_refused(State(mesh).add("step", &std::as_const(step)), contains_state, {"step", "const"},
                         ErrorCode::invalid_argument));
}

TEST_F(Validating, RefusesAStateWithABadEntryOnAnyRank) {
  floats.resize(is_last_rank() ? 2 : 3);
  EXPECT_TRUE(is_refused(with_the_rest(Tensor::sharded(floats, {3}, Layout())), Validation::exact,
                         {"model/embed", "8 bytes"}, ErrorCode::invalid_argument));
}

TEST_F(Validating, RefusesAnUnknownReplicaAxis) {
  RestoreOptions options = validating(contains_state);
  options.readers = Readers::first_group;
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::invalid_argument, [&] { restore(path, State(mesh), options); }, {"replica_axis"}));
  options.replica_axis = "y";
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { restore(path, State(mesh), options); }, {"\"y\""}));
}

}  // namespace
}  // namespace meshckpt::test
