#include <random>

#include "harness/harness.hpp"
#include "meshckpt/meshckpt.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::test {
namespace {

namespace fs = std::filesystem;

/// Saves one int16 tensor "w" in blocks of 64 bytes.
fs::path save_in_small_blocks(const Shape& shape, std::uint64_t seed = 0) {
  const Mesh mesh(MPI_COMM_WORLD, {{"x", -1}});
  Shard w(mesh, DType::int16, shape, "", seed);
  State state(mesh);
  state.add("w", w.tensor());
  save(scratch() / "saved", state, {.overwrite = true, .storage = {.block_bytes = 64}});
  return scratch() / "saved";
}

Bytes read_box(const Reader& reader, const Box& box) {
  Bytes bytes(box.size() * 2, poison_byte);
  reader.read("w", box, bytes);
  return bytes;
}

TEST(Reader, ReadsAnyBox) {
  std::mt19937 random(rank());
  for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{301}, Shape{9, 70}, Shape{5, 3, 4, 7}}) {
    const Reader reader(save_in_small_blocks(shape));
    for (int trial = 0; trial < 200; ++trial) {
      Box box = Box::whole(shape);
      for (std::size_t d = 0; d < shape.size(); ++d) {
        if (random() % 2 == 0) continue;
        box.start[d] = std::uniform_int_distribution<std::int64_t>(0, shape[d])(random);
        box.shape[d] = std::uniform_int_distribution<std::int64_t>(0, shape[d] - box.start[d])(random);
      }
      EXPECT_TRUE(same_bits(read_box(reader, box), pattern(DType::int16, shape, box))) << to_string(box);
    }
    barrier();
  }
}

TEST(Reader, TouchesOnlyTheBlocksOfItsBox) {
  const Shape shape = {8, 64};  // two blocks a row
  const fs::path path = save_in_small_blocks(shape);
  on_rank_zero([&] {
    const auto stored = internal::read_inventory(path, internal::Detail::listing).tensors.at(0);
    flip_bit(path / "state.h5", stored.offset.value_or(0) + 3 * 128 + 100);
  });
  const Reader reader(path);
  const Box left{{0, 1}, {8, 31}};
  EXPECT_TRUE(same_bits(read_box(reader, left), pattern(DType::int16, shape, left)));
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_TRUE(fails(ErrorCode::corrupt, [&] { (void)read_box(reader, {{3, 32}, {1, 1}}); }, {"w", "checksum"}));
  }
}

TEST(Reader, GivesValuesAndTheStateOfEveryRankAndFeed) {
  const Mesh mesh(MPI_COMM_WORLD, {{"x", -1}});
  std::int64_t tokens = 7;
  TextSavable own("rank " + std::to_string(rank()));
  State state(mesh);
  state.add("tokens", &tokens);
  state.add_per_rank("rng", own);
  state.add_feed("input", 10 + rank(), own);
  save(scratch() / "saved", state, {.step = 5, .metrics = {{"loss", 0.5}}});

  const Reader reader(scratch() / "saved/state.h5");
  EXPECT_EQ(reader.metadata().step, 5);
  EXPECT_EQ(reader.metadata().ranks, ranks());
  EXPECT_EQ(reader.value_names(), std::vector<std::string>{"tokens"});
  EXPECT_EQ(reader.per_rank_names(), std::vector<std::string>{"rng"});
  EXPECT_EQ(reader.feed_names(), std::vector<std::string>{"input"});
  EXPECT_EQ(reader.value("tokens"), Value(7));
  EXPECT_EQ(std::ssize(reader.per_rank("rng")), ranks());
  EXPECT_EQ(reader.per_rank("rng").at(rank()), own.get_state());
  EXPECT_EQ(reader.feeds("input").at(10 + rank()), own.get_state());
  EXPECT_TRUE(fails(ErrorCode::not_found, [&] { (void)reader.value("token"); }, {"closest: tokens"}));
  EXPECT_TRUE(fails(ErrorCode::not_found, [&] { (void)reader.value("rng"); }));
  EXPECT_TRUE(fails(ErrorCode::not_found, [&] { (void)reader.tensor("tokens"); }));
}

TEST(Reader, RefusesAWrongBoxOrBuffer) {
  const Reader reader(save_in_small_blocks({4, 4}));
  Bytes bytes(8);
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, [&] { reader.read("w", {{3, 0}, {2, 2}}, bytes); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, [&] { reader.read("w", {{0}, {4}}, bytes); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, [&] { reader.read("w", {{0, 0}, {1, 2}}, bytes); }, {"has 8"}));
}

TEST(Reader, NeverMixesACheckpointWithItsReplacement) {
  const Reader reader(save_in_small_blocks({4}));
  barrier();
  save_in_small_blocks({4}, 1);
  EXPECT_TRUE(fails(ErrorCode::not_found, [&] { (void)read_box(reader, Box::whole({4})); }, {"replaced"}));
}

}  // namespace
}  // namespace meshckpt::test
