#include <map>

#include "support.hpp"

namespace meshckpt::test {
namespace {

/// Gives `first`, `first + 1`, and so on.
class CountingIterator : public Savable {
 public:
  explicit CountingIterator(std::int64_t first = 0) : next_(first) {}
  std::int64_t take() { return next_++; }

  [[nodiscard]] Bytes get_state() const override { return Value(next_).encode(); }
  void set_state(std::span<const std::byte> state) override { next_ = Value::decode(state).as_int64(); }

 private:
  std::int64_t next_;
};

using Iterators = RunTest;

TEST_F(Iterators, AreCapturedWhenSaveIsCalled) {
  CountingIterator items(1);
  CountingIterator feed(1);
  Checkpointer checkpointer(mesh, {.dir = dir, .borrow = true});
  EXPECT_EQ(items.take() + feed.take(), 2);
  checkpointer.save(1, State(mesh).add_per_rank("items", items).add_feed("feed", 0, feed));
  EXPECT_EQ(items.take() + feed.take(), 4);

  CountingIterator fresh_items(1);
  CountingIterator fresh_feed(1);
  checkpointer.restore(State(mesh).add_per_rank("items", fresh_items).add_feed("feed", 0, fresh_feed));
  EXPECT_EQ((Steps{fresh_items.take(), fresh_items.take()}), (Steps{2, 3}));
  EXPECT_EQ((Steps{fresh_feed.take(), fresh_feed.take()}), (Steps{2, 3}));
}

/// One life of an elastic job: it restores, takes `count` items from each of its feeds, and saves. Returns the items.
Steps run_elastic_job(MPI_Comm comm, const Steps& feed_ids, int count) {
  const Mesh mesh = mesh_of(comm, {{"data", -1}});
  std::map<std::int64_t, CountingIterator> feeds;
  State state(mesh);
  for (const std::int64_t id : feed_ids) state.add_feed("input", id, feeds.emplace(id, 10 * id).first->second);
  Checkpointer checkpointer(mesh, {.dir = scratch() / "run"});
  const std::int64_t step = checkpointer.restore(state).value_or(0);
  Steps items;
  for (auto& [id, feed] : feeds) {
    for (int i = 0; i < count; ++i) items.push_back(feed.take());
  }
  checkpointer.save(step + 1, state);
  checkpointer.close();
  return items;
}

TEST(EightRanks, AJobThatShrinksAndGrowsNeitherRepeatsNorSkipsAnItem) {
  ASSERT_EQ(ranks(), 8);
  const std::int64_t own = rank() / 2;
  EXPECT_EQ(run_elastic_job(MPI_COMM_WORLD, {own}, 2), (Steps{10 * own, 10 * own + 1}));

  MPI_Comm six = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank() < 6 ? 0 : MPI_UNDEFINED, rank(), &six);
  if (rank() < 6) {
    EXPECT_TRUE(fails(ErrorCode::mismatch, [&] { run_elastic_job(six, {own}, 3); }, {"input"}));
    Steps expected = count_up(10 * own + 2, 10 * own + 5);
    if (rank() < 4) expected.insert(expected.end(), {32, 33, 34});
    EXPECT_EQ(run_elastic_job(six, rank() < 4 ? Steps{own, 3} : Steps{own}, 3), expected);
    MPI_Comm_free(&six);
  }
  barrier();

  const Steps next = run_elastic_job(MPI_COMM_WORLD, {own}, 1);
  EXPECT_EQ(gather_all(std::to_string(next.at(0))),
            (std::vector<std::string>{"5", "5", "15", "15", "25", "25", "35", "35"}));
}

}  // namespace
}  // namespace meshckpt::test
