#include <bit>
#include <cmath>
#include <cstring>

#include "engine_test.hpp"

namespace meshckpt::test {
namespace {

using Tensors = WriterTest;
MESHCKPT_WITH_BOTH_WRITERS(Tensors);

std::vector<Box> rows(std::initializer_list<std::int64_t> starts, std::int64_t count, std::int64_t columns) {
  std::vector<Box> boxes;
  for (const std::int64_t start : starts) boxes.push_back({{start, 0}, {count, columns}});
  return boxes;
}

TEST_P(Tensors, OfEveryDtypeRestoreInAnotherLayout) {
  std::vector<Shard> sources;
  std::vector<Shard> targets;
  State saved(mesh);
  State restored(mesh);
  for (const DType dtype : all_dtypes()) {
    saved.add(std::string(to_string(dtype)), sources.emplace_back(mesh, dtype, Shape{67, 101}, "x").tensor());
    restored.add(std::string(to_string(dtype)), targets.emplace_back(mesh, dtype, Shape{67, 101}, "-, x").tensor());
    targets.back().poison();
  }
  save(path, saved, options());
  restore(path, restored);
  for (const Shard& target : targets) EXPECT_TRUE(target.holds_pattern());
}

TEST_P(Tensors, KeepEveryBitPatternOfSmallFloatsAndEveryNan) {
  std::vector<std::uint16_t> halves(1 << 16);
  std::vector<std::uint8_t> quarters(1 << 8);
  std::iota(halves.begin(), halves.end(), 0);
  std::iota(quarters.begin(), quarters.end(), 0);
  std::vector<std::uint32_t> singles = {0x80000000, 0x7F800001, 0xFFC12345};
  State state(mesh);
  state.add("float32", Tensor::sharded(DType::float32, singles, {3}, Layout()));
  for (const DType dtype : all_dtypes()) {
    if (!is_floating(dtype) || size_of(dtype) > 2) continue;
    state.add(std::string(to_string(dtype)), size_of(dtype) == 2
                                                 ? Tensor::sharded(dtype, halves, {1 << 16}, Layout())
                                                 : Tensor::sharded(dtype, quarters, {1 << 8}, Layout()));
  }
  save(path, state, options());

  const std::map<std::size_t, std::span<const std::byte>> by_width = {{1, std::as_bytes(std::span(quarters))},
                                                                      {2, std::as_bytes(std::span(halves))},
                                                                      {4, std::as_bytes(std::span(singles))}};
  const Reader reader(path);
  EXPECT_EQ(reader.tensors().size(), 8U);
  for (const TensorInfo& info : reader.tensors()) {
    Bytes bytes(info.bytes(), poison_byte);
    restore(path, state_of(Tensor::sharded(*info.dtype, bytes, info.shape, Layout()), info.name),
            validating(contains_state));
    EXPECT_TRUE(same_bits(bytes, by_width.at(info.element_bytes))) << info.name;
  }
}

TEST_P(Tensors, RestoreFromUnevenShardsWhileARankAddsNothing) {
  if (ranks() != 4) GTEST_SKIP() << "needs 4 ranks";
  Shard source(mesh, DType::int32, {6}, "x");
  save(path, state_of(source.tensor()), options());

  const Box boxes[] = {{{0}, {0}}, {{0}, {5}}, {{5}, {1}}, {{0}, {0}}};
  Shard target(DType::int32, {6}, {boxes[rank()]});
  target.poison();
  restore(path, is_last_rank() ? State(mesh) : state_of(target.tensor()));
  EXPECT_TRUE(target.holds_pattern());
}

TEST_P(Tensors, ThatAreScalarOrEmptyKeepTheirShapeAndDtype) {
  double scalar[] = {2.5};
  std::vector<std::int16_t> single(mesh.local_box({1}, Layout::parse("x")).size(), 7);
  State state(mesh);
  state.add("scalar", Tensor::sharded(scalar, {}, Layout()));
  state.add("single", Tensor::sharded(single, {1}, Layout::parse("x")));
  state.add("none", Tensor::sharded(DType::bfloat16, nullptr, {0}, Layout::parse("x")));
  state.add("no_rows", Tensor::sharded(DType::complex64, nullptr, {0, 8}, Layout::parse("-, x")));
  save(path, state, options());

  scalar[0] = 0;
  std::fill(single.begin(), single.end(), 0);
  EXPECT_EQ(restore(path, state).restored, (Names{"no_rows", "none", "scalar", "single"}));
  EXPECT_EQ(scalar[0], 2.5);
  EXPECT_EQ(single, std::vector<std::int16_t>(rank() == 0 ? 1 : 0, 7));
  const Reader reader(path);
  EXPECT_EQ(reader.tensor("scalar").shape, Shape{});
  EXPECT_EQ(reader.tensor("none").dtype, DType::bfloat16);
  EXPECT_EQ(reader.tensor("no_rows").shape, (Shape{0, 8}));
}

TEST_P(Tensors, NeedNotExistAtAll) {
  EXPECT_EQ(save(path, State(mesh), options()).bytes, 0);
  EXPECT_TRUE(restore(path, State(mesh)).restored.empty());
}

TEST_P(Tensors, ThatAreFusedRestoreAsPlainRowShards) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  const std::vector<Box> held[] = {rows({0, 4}, 2, 1000), rows({2, 6}, 2, 1000)};
  Shard source(DType::bfloat16, {8, 1000}, held[rank() % 2]);
  save(path, state_of(source.tensor()), options());
  Shard target(mesh, DType::bfloat16, {8, 1000}, "x");
  target.poison();
  restore(path, state_of(target.tensor()));
  EXPECT_TRUE(target.holds_pattern());
}

TEST_P(Tensors, ThatShareOneBufferBothRestore) {
  Shard tied = weights();
  const State state = state_of(tied.tensor()).add("head", tied.tensor());
  save(path, state, options());
  tied.poison();
  restore(path, state);
  EXPECT_TRUE(tied.holds_pattern());

  Shard head = weights("-, x");
  head.poison();
  restore(path, state_of(head.tensor(), "head"), validating(contains_state));
  EXPECT_TRUE(head.holds_pattern());
}

TEST_P(Tensors, InFlatRangesRestoreAsColumns) {
  const Bytes whole = pattern(DType::float32, {300, 256}, Box::whole({300, 256}));
  const auto cut = [](int r) { return r == ranks() ? 300 * 256 : r * 12345; };
  const auto mine =
      std::span(whole).subspan(sizeof(float) * cut(rank()), sizeof(float) * (cut(rank() + 1) - cut(rank())));
  save(path, state_of(Tensor::flat_range(DType::float32, mine, {300, 256}, cut(rank()), cut(rank() + 1))), options());
  EXPECT_TRUE(holds_weights(path));
}

TEST_P(Tensors, StoredAsBfloat16RoundToNearestEvenAndRestoreIntoEitherType) {
  const std::vector<std::uint32_t> live = {0x4048F5C3, 0x40488000, 0xC048C000, 0x40498000,
                                           0x007FC000, 0x7F7FFFFF, 0x7F800001};
  std::vector<std::uint32_t> singles = live;
  const Tensor tensor = Tensor::sharded(DType::float32, singles, {7}, Layout());
  EXPECT_EQ(save(path, state_of(tensor.stored_as(DType::bfloat16)), options()).bytes, 14);
  EXPECT_EQ(singles, live);
  EXPECT_EQ(Reader(path).tensor("w").original_dtype, DType::float32);

  std::vector<std::uint16_t> halves(7);
  restore(path, state_of(Tensor::sharded(DType::bfloat16, halves, {7}, Layout())));
  restore(path, state_of(tensor));
  for (std::size_t i = 0; i < 7; ++i) EXPECT_EQ(singles[i], std::uint32_t{halves[i]} << 16);
  EXPECT_TRUE(std::isnan(std::bit_cast<float>(singles.back())));
  halves.pop_back();
  EXPECT_EQ(halves, (std::vector<std::uint16_t>{0x4049, 0x4048, 0xC049, 0x404A, 0x0080, 0x7F80}));
}

TEST_P(Tensors, OfPipelineStagesGoToPartFilesThatMoveWithTheCheckpoint) {
  Shard stage(mesh, DType::float32, {300, 256}, "", rank());
  save(path, state_of(stage.tensor(), "stage" + std::to_string(rank())), options());
  EXPECT_EQ(std::ssize(list_directory(path)), ranks());
  on_rank_zero([&] { std::filesystem::rename(path, scratch() / "moved"); });

  for (int other = 0; other < ranks(); ++other) {
    Shard target = weights("-, x", other);
    target.poison();
    restore(scratch() / "moved", state_of(target.tensor(), "stage" + std::to_string(other)),
            validating(contains_state));
    EXPECT_TRUE(target.holds_pattern());
  }
}

TEST_P(Tensors, MayBeAddedInAnyOrderUnderAnyName) {
  Names names = {"a",
                 "a/b",
                 "a//b",
                 "..",
                 ".",
                 "/",
                 "/root",
                 "end/",
                 "%2F",
                 "%",
                 " ",
                 "重み/🙂",
                 "../../x",
                 std::string("nul\0byte", 8),
                 std::string(16384, '/')};
  std::map<std::string, Shard> shards;
  for (const std::string& name : names) shards.try_emplace(name, mesh, DType::int64, Shape{5}, "x", shards.size());
  std::rotate(names.begin(), names.begin() + rank(), names.end());
  State state(mesh);
  for (const std::string& name : names) state.add(name, shards.at(name).tensor());
  save(path, state, options());

  for (auto& [name, shard] : shards) shard.poison();
  EXPECT_EQ(restore(path, state).restored, state.names());
  for (const auto& [name, shard] : shards) EXPECT_TRUE(shard.holds_pattern()) << name;
  EXPECT_EQ(list_directory(scratch()), Names{"checkpoint"});
}

TEST_P(Tensors, AreReadFromWhereverTheyAreAtEachSave) {
  Shard first = weights("-, x", 1);
  Shard second = weights("-, x", 2);
  Shard other_layout = weights("x", 3);
  save(scratch() / "1", state_of(first.tensor()), options());
  first.poison();
  save(scratch() / "2", state_of(second.tensor()), options());
  save(scratch() / "3", state_of(other_layout.tensor()), options());
  for (int seed = 1; seed <= 3; ++seed) EXPECT_TRUE(holds_weights(scratch() / std::to_string(seed), seed));
}

using LargeTensors = EngineTest;

TEST_F(LargeTensors, MayHaveAShardOfMoreThanTwoGiB) {
  if (ranks() != 3) GTEST_SKIP() << "needs 3 ranks";
  constexpr std::int64_t size = (std::int64_t{1} << 31) + 4097;
  // A prime period, so that a block in the wrong place cannot hold the right bytes.
  const Bytes period = pattern(DType::uint8, {1000003}, Box::whole({1000003}));
  const auto for_each_period = [&](std::byte* data, auto visit) {
    for (std::int64_t at = 0; data != nullptr && at < size; at += std::ssize(period)) {
      visit(std::span(data + at, std::min(std::ssize(period), size - at)));
    }
  };
  const std::unique_ptr<std::byte[]> data(is_last_rank() ? new std::byte[size] : nullptr);
  for_each_period(data.get(), [&](auto part) { std::memcpy(part.data(), period.data(), part.size()); });
  const State state =
      is_last_rank() ? state_of(Tensor::sharded(DType::uint8, data.get(), {size}, Layout())) : State(mesh);

  EXPECT_EQ(save(path, state).bytes, size);
  for_each_period(data.get(), [](auto part) { std::memset(part.data(), 0, part.size()); });
  restore(path, state);
  for_each_period(data.get(), [&](auto part) { EXPECT_TRUE(same_bits(part, std::span(period).first(part.size()))); });
}

}  // namespace
}  // namespace meshckpt::test
