#include <limits>

#include "harness/harness.hpp"
#include "state/entries.hpp"

namespace meshckpt::internal {
namespace {

class StateTest : public ::testing::Test {
 protected:
  TensorEntry entry_of(const Tensor& tensor) {
    State state(mesh);
    state.add("t", tensor).check();
    return StateEntries::of(state).tensors.at("t");
  }

  /// Adding must not throw; the next check must.
  ::testing::AssertionResult is_refused(const Tensor& tensor, std::string_view phrase) {
    State state(mesh);
    state.add("the/name", tensor);
    return test::fails(ErrorCode::invalid_argument, [&] { state.check(); }, {"the/name: ", phrase});
  }

  Tensor two_by_three(const Buffer& data, const Shape& strides) {
    return Tensor::sharded(DType::float32, data, {2, 3}, Layout(), strides);
  }

  Mesh mesh{MPI_COMM_WORLD, {{"x", -1}}};
  std::vector<float> six = std::vector<float>(6);
  std::int64_t number = 0;
  test::TextSavable savable;
};

TEST_F(StateTest, ReducesAShardToThisRanksPiece) {
  const std::int64_t columns = 3 * std::int64_t{test::ranks()};
  const TensorEntry entry = entry_of(Tensor::sharded(six, {2, columns}, Layout::parse("-, x")));
  ASSERT_EQ(entry.pieces.size(), 1U);
  EXPECT_EQ(entry.pieces[0].region.start, (Shape{0, 3 * std::int64_t{test::rank()}}));
  EXPECT_EQ(entry.pieces[0].view.strides, (Shape{12, 4}));
  EXPECT_EQ(static_cast<void*>(entry.pieces[0].view.data), six.data());
  EXPECT_TRUE(entry.writable);
}

TEST_F(StateTest, CutsAFlatRangeWithinABoxIntoPieces) {
  const TensorEntry entry = entry_of(Tensor::flat_range(DType::float32, six, {9, 9}, 1, 7, Box{{2, 5}, {4, 2}}));
  std::string pieces;
  for (const HeldPiece& piece : entry.pieces) {
    pieces += to_string(piece.region.box()) + "@" +
              std::to_string(reinterpret_cast<float*>(piece.view.data) - six.data()) + " ";
  }
  EXPECT_EQ(pieces, "[2:3, 6:7]@0 [3:5, 5:7]@1 [5:6, 5:6]@5 ");
}

TEST_F(StateTest, TakesNullPointersOnlyForEmptyPieces) {
  EXPECT_TRUE(entry_of(Tensor::sharded(DType::float32, nullptr, {0, 8}, Layout::parse("x"))).pieces.empty());
  EXPECT_TRUE(entry_of(Tensor::flat_range(DType::float32, nullptr, {8}, 3, 3)).pieces.empty());
  EXPECT_TRUE(is_refused(two_by_three(nullptr, {}), "null pointer"));
  EXPECT_TRUE(is_refused(Tensor::flat_range(DType::float32, nullptr, {8}, 3, 4), "null pointer"));
}

TEST_F(StateTest, WantsDenseBuffersOfExactlyTheRightSize) {
  EXPECT_TRUE(is_refused(Tensor::sharded(six, {5}, Layout()), "has 24 bytes, but this rank's part [0:5] of [5] is 5"));
  EXPECT_TRUE(is_refused(Tensor::sharded(six, {7}, Layout()), "28 bytes"));
  EXPECT_TRUE(is_refused(Tensor::sharded(DType::bfloat16, six, {6}, Layout()), "bfloat16"));
  EXPECT_TRUE(is_refused(Tensor::sharded(on_device(six.data(), 6), {7}, Layout()), "28 bytes"));
  EXPECT_TRUE(is_refused(Tensor::flat_range(DType::float32, six, {9}, 0, 5), "the range [0, 5)"));
}

TEST_F(StateTest, TakesElementsAndNotWhatRefersToThem) {
  static_assert(std::convertible_to<void*, Buffer> && std::convertible_to<const float*, Buffer>);
  static_assert(!std::convertible_to<std::vector<float>*, Buffer> && !std::convertible_to<std::span<float>*, Buffer>);
  static_assert(!std::convertible_to<float**, Buffer> && !std::convertible_to<std::vector<std::string>&, Buffer>);
  float five[5] = {};  // NOLINT(modernize-avoid-c-arrays)
  EXPECT_TRUE(is_refused(two_by_three(five, {}), "has 20 bytes"));
}

TEST_F(StateTest, WantsStridesThatStayInsideTheBuffer) {
  EXPECT_EQ(entry_of(two_by_three(six, {1, 2})).pieces[0].view.strides, (Shape{4, 8}));
  EXPECT_EQ(entry_of(two_by_three(&six[3], {-3, 1})).pieces[0].view.strides, (Shape{-12, 4}));
  EXPECT_TRUE(is_refused(two_by_three(six, {4, 1}), "needs 28"));
  EXPECT_TRUE(is_refused(two_by_three(six, {-3, 1}), "before the buffer"));
  EXPECT_TRUE(is_refused(two_by_three(six, {1}), "2 dimensions"));
  EXPECT_TRUE(is_refused(two_by_three(six.data(), {std::numeric_limits<std::int64_t>::min(), 1}), "too large"));
}

TEST_F(StateTest, MarksConstAndSelfOverlappingMemoryAsNotWritable) {
  EXPECT_FALSE(entry_of(two_by_three(std::as_const(six), {})).writable);
  EXPECT_FALSE(entry_of(two_by_three(six, {0, 1})).writable);
  EXPECT_FALSE(entry_of(two_by_three(six, {1, 1})).writable);
  EXPECT_FALSE(entry_of(two_by_three(six, {2, 1})).writable);
  EXPECT_TRUE(entry_of(two_by_three(six, {1, 2})).writable);
  EXPECT_TRUE(entry_of(Tensor::sharded(six, {1, 6}, Layout(), {0, 1})).writable);
}

TEST_F(StateTest, RefusesBadGeometry) {
  EXPECT_TRUE(is_refused(Tensor::sharded(six, {-6}, Layout()), "negative"));
  EXPECT_TRUE(is_refused(Tensor::sharded(six, {6}, Layout::parse("y")), "unknown axis"));
  EXPECT_TRUE(is_refused(Tensor::pieces(DType::float32, {8}, {{Box{{3}, {6}}, six}}), "[3:9] does not lie within"));
  EXPECT_TRUE(is_refused(Tensor::flat_range(DType::float32, six, {8}, 3, 9), "[3, 9) does not lie within"));
  EXPECT_TRUE(is_refused(Tensor::flat_range(DType::float32, six, {8}, 0, 6, Box{{3}, {6}}), "does not lie within"));
  EXPECT_TRUE(is_refused(Tensor::pieces(static_cast<DType>(31), {8}, {}), "not a dtype"));
}

TEST_F(StateTest, KeepsStorageRequestsWithoutChangingTheOriginal) {
  const Tensor plain = two_by_three(six, {});
  const TensorEntry entry = entry_of(plain.stored_as(DType::bfloat16).frozen().annotated("k", "v"));
  EXPECT_EQ(entry.dtype, DType::float32);
  EXPECT_EQ(entry.stored_dtype, DType::bfloat16);
  EXPECT_TRUE(entry.frozen);
  EXPECT_EQ(entry.annotations.at("k"), "v");
  EXPECT_EQ(entry_of(plain).stored_dtype, DType::float32);
  EXPECT_TRUE(is_refused(plain.stored_as(DType::float16), "only float32 may be stored as bfloat16"));
  EXPECT_TRUE(is_refused(plain.annotated("k", "\xFF"), "UTF-8"));
}

TEST_F(StateTest, RefusesBadNames) {
  const auto check = [&](const std::string& name) { return [&, name] { State(mesh).add(name, &number).check(); }; };
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, check(""), {"empty"}));
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, check("caf\xE9"), {"caf\\xe9: ", "UTF-8"}));
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, check(std::string(max_name_bytes + 1, 'a')), {"a...: "}));
  EXPECT_FALSE(test::error_of(check(std::string(max_name_bytes, 'a'))));
}

TEST_F(StateTest, RefusesANameUsedTwiceByAnyTwoKinds) {
  const std::vector<std::function<void(State&)>> kinds = {
      [&](State& state) { state.add("n", two_by_three(six, {})); }, [&](State& state) { state.add("n", &number); },
      [&](State& state) { state.add_per_rank("n", savable); }, [&](State& state) { state.add_feed("n", 3, savable); }};
  for (const auto& first : kinds) {
    for (const auto& second : kinds) {
      State state(mesh);
      first(state);
      second(state);
      EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [&] { state.check(); }, {"n: ", "twice"}));
    }
  }
}

TEST_F(StateTest, ReportsOnlyTheFirstProblem) {
  State state(mesh);
  state.add("first", static_cast<double*>(nullptr)).add("", &number);
  EXPECT_EQ(test::error_of([&] { state.check(); })->subject(), "first");
}

TEST_F(StateTest, ListsEachNameOnceInOrder) {
  State state(mesh);
  state.add("d", two_by_three(six, {})).add("b", &number).add_per_rank("c", savable);
  state.add_feed("a", 0, savable).add_feed("a", 3, savable).check();
  EXPECT_EQ(state.names(), (std::vector<std::string>{"a", "b", "c", "d"}));
}

TEST_F(StateTest, CopiesAreIndependentAndAMovedFromStateIsRefused) {
  State original(mesh);
  State copy = original.add("a", &number);
  copy.add("b", &number);
  const State moved = std::move(original);
  EXPECT_EQ(moved.names().size(), 1U);
  EXPECT_EQ(copy.names().size(), 2U);
  original.add("c", &number);  // NOLINT(bugprone-use-after-move)
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [&] { original.check(); }, {"moved from"}));
}

TEST_F(StateTest, FitsValuesOnlyToVariablesOfTheirKind) {
  double real = 0;
  Value any;
  EXPECT_EQ(value_misfit(&number, "text"), "stored a string, state has int64");
  EXPECT_EQ(value_misfit(&real, 1), "stored an integer, state has double");
  EXPECT_TRUE(value_misfit(&number, Value::integer("9223372036854775808")));
  EXPECT_FALSE(value_misfit(&any, Value::list({})));
  store_value(&number, -5);
  EXPECT_EQ(load_value(&std::as_const(number)), Value(-5));
  EXPECT_TRUE(is_writable(&number));
  EXPECT_FALSE(is_writable(&std::as_const(number)));
}

}  // namespace
}  // namespace meshckpt::internal
