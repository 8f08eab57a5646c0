#include <cmath>
#include <limits>

#include "engine_test.hpp"

namespace meshckpt::test {
namespace {

using Entries = EngineTest;

/// A test double for an input iterator over consecutive numbers.
struct Counter : Savable {
  explicit Counter(std::int64_t first) : next(first) {}
  [[nodiscard]] Bytes get_state() const override { return Value(next).encode(); }
  void set_state(std::span<const std::byte> state) override { next = Value::decode(state).as_int64(); }

  std::int64_t next;
};

struct CounterOfAllRanks : Counter {
  using Counter::Counter;
  void set_states(const std::map<int, Bytes>& states) override {
    for (const auto& [saver, state] : states) by_rank[saver] = Value::decode(state).as_int64();
  }

  std::map<int, std::int64_t> by_rank;
};

TEST_F(Entries, ValuesComeBackExactlyWithTheirStructure) {
  const Value schedule =
      Value::map({{"best", std::numeric_limits<double>::infinity()},
                  {"milestones", Value::map({{30, 1}, {80, Value()}})},
                  {"rng", Value::tuple({Value::integer("170141183460469231731687303715884105729")})}});
  const std::int64_t step = std::numeric_limits<std::int64_t>::min();
  const double zero = -0.0;
  const bool flag = true;
  const std::string text("any\0\xFF", 5);
  save(path, State(mesh)
                 .add("schedule", &schedule)
                 .add("step", &step)
                 .add("zero", &zero)
                 .add("flag", &flag)
                 .add("text", &text));

  Value tree = "something else";
  std::int64_t number = 0;
  double real = 1;
  bool truth = false;
  std::string words;
  restore(path, State(mesh)
                    .add("schedule", &tree)
                    .add("step", &number)
                    .add("zero", &real)
                    .add("flag", &truth)
                    .add("text", &words));
  EXPECT_EQ(Value::list({tree, number, real, truth, words}), Value::list({schedule, step, zero, flag, text}));
}

TEST_F(Entries, AValueThatOneRankSavedRestoresOnAll) {
  std::string note = is_last_rank() ? "from the last" : "";
  const State state = State(mesh).add("note", &note);
  save(path, is_last_rank() ? state : State(mesh));
  restore(path, state);
  EXPECT_EQ(note, "from the last");
}

TEST_F(Entries, PerRankStateReturnsToItsRankWhateverItsSize) {
  const std::string own(std::size_t{5000} * rank(), static_cast<char>('a' + rank()));
  TextSavable generator(own);
  const State state = State(mesh).add_per_rank("rng", generator);
  save(path, state);
  generator.text = "changed";
  restore(path, state);
  EXPECT_EQ(generator.text, own);
}

TEST_F(Entries, AnIteratorGoesOnWhereItWasSaved) {
  Counter items(1);
  EXPECT_EQ(items.next++, 1);
  save(path, State(mesh).add_per_rank("input", items));
  Counter fresh(1);
  restore(path, State(mesh).add_per_rank("input", fresh));
  EXPECT_EQ(fresh.next++, 2);
  EXPECT_EQ(fresh.next++, 3);
}

TEST_F(Entries, PerRankStateOfAnotherJobSizeNeedsAChoice) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  on_first_ranks(2, [&](const Mesh& pair) {
    Counter counter(10 + rank());
    save(path, State(pair).add_per_rank("rng", counter));
  });
  CounterOfAllRanks counter(-1);
  const State state = State(mesh).add_per_rank("rng", counter);
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::mismatch, [&] { restore(path, state); }, {"rng", "2 ranks", "skip", "read_all"}));

  RestoreOptions options;
  options.per_rank = OnResize::skip;
  EXPECT_EQ(restore(path, state, options).kept, Names{"rng"});
  options.per_rank = OnResize::read_all;
  restore(path, state, options);
  EXPECT_EQ(counter.by_rank, (std::map<int, std::int64_t>{{0, 10}, {1, 11}}));
  EXPECT_EQ(counter.next, -1);
}

TEST_F(Entries, TheChoiceForAnotherJobSizeDoesNotApplyToTheSame) {
  Counter counter(rank());
  const State state = State(mesh).add_per_rank("rng", counter);
  save(path, state);
  for (const OnResize choice : {OnResize::skip, OnResize::read_all}) {
    counter.next = -1;
    restore(path, state, {.per_rank = choice});
    EXPECT_EQ(counter.next, rank());
  }
}

TEST_F(Entries, FeedsSurviveAJobThatShrinksAndGrows) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  const auto start_of = [](int feed) { return std::int64_t{10} * feed; };
  const int last = ranks() - 1;
  Counter own(start_of(rank()) + 2);
  save(path, State(mesh).add_feed("input", rank(), own));

  on_first_ranks(last, [&](const Mesh& smaller) {
    Counter kept(0);
    Counter adopted(0);
    State state = State(smaller).add_feed("input", rank(), kept);
    EXPECT_TRUE(fails(ErrorCode::mismatch, [&] { restore(path, state); }, {"feed " + std::to_string(last)}));
    if (rank() < 2) state.add_feed("input", last, adopted);
    restore(path, state);
    kept.next += 3;
    adopted.next += 3;
    save(path, state, {.overwrite = true});
  });
  restore(path, State(mesh).add_feed("input", rank(), own));
  EXPECT_EQ(own.next, start_of(rank()) + 5);
}

TEST_F(Entries, RanksThatShareAFeedMustBeAtOnePlaceInIt) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  Counter input(is_last_rank() ? 1 : 0);
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument,
                               [&] { save(path, State(mesh).add_feed("input", 7, input)); },
                               {"input", "feed 7", last_rank_name()}));
}

TEST_F(Entries, SavablesAreSetAfterTheTensors) {
  struct Witness : TextSavable {
    void set_state(std::span<const std::byte> /*state*/) override { saw_tensor = shard->holds_pattern(); }
    Shard* shard = nullptr;
    bool saw_tensor = false;
  };
  Shard shard = weights();
  Witness witness;
  witness.shard = &shard;
  const State state = state_of(shard.tensor()).add_per_rank("a", witness);
  save(path, state);
  shard.poison();
  restore(path, state);
  EXPECT_TRUE(witness.saw_tensor);
}

TEST_F(Entries, MetadataAndNotesAreListedWithoutReadingTensors) {
  Shard shard = weights();
  const auto before = std::chrono::system_clock::now() - std::chrono::minutes(1);
  save(path, state_of(shard.tensor().annotated("role", "embedding")),
       {.step = 100, .metrics = {{"loss", 0.1}, {"odd", std::nan("")}}, .attributes = {{"run", "é"}}});

  const Reader reader(path);
  const Metadata& metadata = reader.metadata();
  EXPECT_EQ(metadata.format_version, 1);
  EXPECT_EQ(metadata.step, 100);
  EXPECT_EQ(metadata.ranks, ranks());
  EXPECT_TRUE(metadata.time > before);
  EXPECT_EQ(metadata.metrics.at("loss"), 0.1);
  EXPECT_TRUE(std::isnan(metadata.metrics.at("odd")));
  EXPECT_EQ(metadata.attributes.at("run"), "é");
  EXPECT_EQ(reader.tensor("w").shape, (Shape{300, 256}));
  EXPECT_EQ(reader.tensor("w").annotations.at("role"), "embedding");
}

}  // namespace
}  // namespace meshckpt::test
