#include <stdexcept>

#include "engine/engine_test.hpp"

namespace meshckpt::test {
namespace {

class BadState : public EngineTest {
 protected:
  /// Collective. Also checks that nothing is left behind, and that the next save works.
  [[nodiscard]] ::testing::AssertionResult is_refused(const State& state, Phrases phrases,
                                                      const SaveOptions& options = {},
                                                      ErrorCode code = ErrorCode::invalid_argument) {
    auto result = fails_everywhere(
        code, [&] { save(path, state, options); }, phrases);
    EXPECT_EQ(list_directory(scratch()), Names{});
    barrier();
    save(path, state_of(sound.tensor()));
    on_rank_zero([&] { std::filesystem::remove_all(path); });
    return result;
  }

  Shard sound = weights();
};

/// For mistakes that take two ranks to make.
class Disagreement : public BadState {
  void SetUp() override {
    if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  }
};

TEST_F(BadState, IsNotAskedForItsBytesByASaveThatIsRefusedAnyway) {
  struct Failing : Savable {
    [[nodiscard]] Bytes get_state() const override { throw std::runtime_error("it was asked"); }
    void set_state(std::span<const std::byte> /*state*/) override {}
  } failing;
  State state(mesh);
  state.add_per_rank("rng", failing);
  save(path, State(mesh));
  EXPECT_TRUE(fails_everywhere(ErrorCode::already_exists, [&] { save(path, state); }));
}

TEST_F(BadState, AMeshOfTheWrongSizeIsRefused) {
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument,
                               [] {
                                 (void)Mesh(MPI_COMM_WORLD, {{"data", 5}, {"model", 2}});
                               },
                               {"data=5 x model=2", std::to_string(ranks()) + " rank"}));
}

TEST_F(BadState, AHoleIsNamed) {
  Shard shard(DType::float32, {ranks() + 2, 4}, {{{rank(), 0}, {1, 4}}});
  const std::string hole = "[" + std::to_string(ranks()) + ":" + std::to_string(ranks() + 2) + ", 0:4]";
  EXPECT_TRUE(is_refused(state_of(shard.tensor(), "model/w"), {"model/w", "hole", hole}));
}

TEST_F(BadState, ATensorThatNobodyHoldsAnyOfIsAHole) {
  EXPECT_TRUE(is_refused(state_of(Tensor::pieces(DType::float32, {4}, {})), {"hole", "[0:4]"}));
}

TEST_F(BadState, AnOverlapIsFoundEvenWhenAHoleMakesTheSizesAddUp) {
  std::vector<Box> boxes;
  if (rank() == 0) boxes.push_back({{0}, {5}});
  if (is_last_rank()) boxes.push_back({{4}, {5}});
  Shard shard(DType::float32, {10}, boxes);
  EXPECT_TRUE(is_refused(state_of(shard.tensor()), {"overlap", "[0:5]", "[4:9]"}));
}

TEST_F(BadState, AWrongBufferOnOneRankFailsAll) {
  std::vector<float> data(is_last_rank() ? 7 : 8);
  EXPECT_TRUE(is_refused(state_of(Tensor::sharded(data, {8}, Layout()), "model/w"), {"model/w", "28 bytes"}));
}

TEST_F(BadState, BadOptionsAreRefused) {
  const State state = state_of(sound.tensor());
  EXPECT_TRUE(is_refused(state, {"block_bytes"}, {.storage = {.block_bytes = 1000}}));
  EXPECT_TRUE(is_refused(state, {"transfer_bytes"}, {.storage = {.transfer_bytes = 0}}));
  EXPECT_TRUE(is_refused(state, {"part_files"}, {.storage = {.part_files = is_last_rank() ? 0 : 1}}));
  EXPECT_TRUE(is_refused(state, {"UTF-8"}, {.attributes = {{"note", "\xFF"}}}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { save("", state); }, {"empty"}));
}

TEST_F(BadState, WhatTheCallersCodeThrowsOnOneRankFailsAll) {
  struct Faulty : TextSavable {
    [[nodiscard]] Bytes get_state() const override {
      return text == "get" ? throw std::runtime_error("no get") : Bytes();
    }
    void set_state(std::span<const std::byte> /*state*/) override {
      if (text == "set") throw 42;
    }
  } faulty;
  const State state = state_of(sound.tensor()).add_per_rank("rng", faulty);
  faulty.text = is_last_rank() ? "get" : "";
  EXPECT_TRUE(is_refused(state, {"rng", "no get"}, {}, ErrorCode::callback));

  faulty.text = is_last_rank() ? "set" : "";
  save(path, state);
  EXPECT_TRUE(fails_everywhere(ErrorCode::callback, [&] { restore(path, state); }, {"rng"}));

  RestoreOptions options = validating(contains_state);
  options.progress = [](const Progress&) {
    if (is_last_rank()) throw std::runtime_error("stop");
  };
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::callback, [&] { restore(path, state_of(sound.tensor()), options); }, {"stop"}));
  EXPECT_TRUE(holds_weights(path));
}

TEST_F(Disagreement, OnAShapeNamesBothRanks) {
  Shard shard(mesh, DType::float32, {rank() == 0 ? 9 : 8}, "");
  EXPECT_TRUE(is_refused(state_of(shard.tensor()), {"rank 0", "rank 1", "[8]", "[9]"}));
}

TEST_F(Disagreement, OnADtypeNamesBothRanks) {
  Shard shard(mesh, rank() == 0 ? DType::float16 : DType::bfloat16, {8}, "x");
  EXPECT_TRUE(is_refused(state_of(shard.tensor()), {"rank 0", "rank 1", "bfloat16", " float16"}));
}

TEST_F(Disagreement, OnTheStoredDtypeNamesBothRanks) {
  const Tensor tensor = sound.tensor().stored_as(rank() == 0 ? DType::bfloat16 : DType::float32);
  EXPECT_TRUE(is_refused(state_of(tensor), {"rank 0", "rank 1", "bfloat16"}));
}

TEST_F(Disagreement, OnAValueNamesBothRanks) {
  const std::int64_t tokens = rank() == 0 ? 1 : 0;
  EXPECT_TRUE(is_refused(State(mesh).add("tokens", &tokens), {"tokens", "rank 0", "rank 1"}));
}

TEST_F(Disagreement, OnTheKindOfAnEntryIsRefused) {
  const std::int64_t number = 0;
  Shard whole = weights("");
  EXPECT_TRUE(is_refused(is_last_rank() ? State(mesh).add("w", &number) : state_of(whole.tensor()), {"disagree"}));
}

TEST_F(Disagreement, OnThePathOrTheOptionsIsRefused) {
  const State state = state_of(sound.tensor());
  EXPECT_TRUE(is_refused(state, {"disagree"}, {.storage = {.block_bytes = is_last_rank() ? 64 : 128}}));
  EXPECT_TRUE(is_refused(state, {"disagree"}, {.writer = is_last_rank() ? Writer::direct : Writer::collective}));

  const std::filesystem::path own = scratch() / (is_last_rank() ? "a" : "b");
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { save(own, state); }, {"disagree"}));
  save(scratch() / "a", state);
  save(scratch() / "b", state);
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { restore(own, state); }, {"disagree"}));
  const RestoreOptions options = validating(is_last_rank() ? contains_state : Validation::exact);
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::invalid_argument, [&] { restore(scratch() / "a", state, options); }, {"disagree"}));
}

TEST_F(Disagreement, OnWhichCallToMakeIsRefused) {
  const State state = state_of(sound.tensor());
  save(path, state);
  const auto either = [&] {
    is_last_rank() ? (void)restore(path, state) : (void)save(path, state, {.overwrite = true});
  };
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, either, {"disagree"}));
  EXPECT_TRUE(holds_weights(path));
}

TEST_F(Disagreement, BetweenSmallTwinsIsAWarningAndOneCopyIsSavedWhole) {
  Shard statistics(mesh, DType::float32, {16000}, "", rank());
  const State state = state_of(statistics.tensor(), "norm/mean");
  save(path, state);
  EXPECT_NE(gather_all(warnings)[0].find("norm/mean"), std::string::npos);

  restore(path, state);
  int copies_matched = 0;
  for (int other = 0; other < ranks(); ++other) copies_matched += statistics.holds_pattern(other) ? 1 : 0;
  EXPECT_EQ(copies_matched, 1);
}

TEST_F(Disagreement, BetweenLargeTwinsOfAnyShapeIsOneWarningAndTheFirstGroupsCopyIsSavedWhole) {
  for (const Shape& shape : {Shape{1 << 20}, Shape{2, 1 << 19}, Shape{1 << 19, 2}, Shape{1, 64, 1, 128, 128}}) {
    const std::string name = "experts/" + std::to_string(shape.front());
    Shard experts(mesh, DType::float32, shape, "");
    const State state = state_of(experts.tensor(), name);
    save(path, state, {.overwrite = true});
    EXPECT_EQ(warnings, "");

    for (const int seed : {10, 20}) {
      experts.fill(seed + rank());
      save(path, state, {.overwrite = true});
      EXPECT_EQ(gather_all(std::exchange(warnings, {}))[0].find(name) != std::string::npos, seed == 10);
      restore(path, state);
      EXPECT_TRUE(experts.holds_pattern(seed));
    }
  }
}

TEST_F(Disagreement, BetweenLargeTwinsInAFewRowsIsFoundBySomeLaterSave) {
  Shard table(mesh, DType::float32, {1024, 256}, "");
  if (is_last_rank()) std::fill_n(table.bytes().begin() + 500 * 1024, 32 * 1024, std::byte{});
  for (int round = 0; round < 20; ++round) save(path, state_of(table.tensor(), "table"), {.overwrite = true});
  EXPECT_NE(gather_all(warnings)[0].find("table"), std::string::npos);
}

TEST_F(Disagreement, BetweenLargeTwinsInOneBitIsAnErrorIfAsked) {
  Shard replica(mesh, DType::float32, {1 << 19}, "");
  if (is_last_rank()) replica.bytes().back() ^= std::byte{1};
  EXPECT_TRUE(
      is_refused(state_of(replica.tensor(), "model/w"), {"model/w", last_rank_name()}, {.check_replicas = true}));
}

}  // namespace
}  // namespace meshckpt::test
