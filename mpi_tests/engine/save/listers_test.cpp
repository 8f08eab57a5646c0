#include "engine/engine_test.hpp"
#include "engine/save/manifest_share.hpp"
#include "harness/many_blobs.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::test {
namespace {

using SeveralListers = WriterTest;
using SeveralListersAlone = EngineTest;

auto terms_of_blobs(const std::filesystem::path& checkpoint) {
  std::vector<std::tuple<std::string, internal::BlobKind, std::int64_t, std::int64_t, std::uint64_t>> terms;
  for (const internal::StoredBlob& blob : read_inventory(checkpoint, internal::Detail::summary).blobs) {
    terms.emplace_back(blob.name, blob.kind, blob.key, blob.bytes, blob.checksum);
  }
  return terms;
}

TEST_P(SeveralListers, StoreWhatOneListerDoes) {
  Shard shard = weights();
  State state = state_of(shard.tensor());
  ManyBlobs blobs(state);
  SaveOptions given = options(true);
  given.metrics = {{"of rank " + std::to_string(rank()), 1}};
  save(scratch() / "by one", state, given);
  for (const int group : {1, 2, 4}) {
    for (const std::int64_t alignment : {4096, 1 << 20}) {
      list_in_groups_of(group, mesh);
      given.storage.alignment = alignment;
      save(path, state, given);
      EXPECT_TRUE(verify(mesh, path).ok());
      EXPECT_EQ(terms_of_blobs(path), terms_of_blobs(scratch() / "by one"));
      EXPECT_EQ(std::ssize(Reader(path).metadata().metrics), ranks());
      blobs.poison();
      restore(path, state);
      EXPECT_TRUE(blobs.is_whole());
    }
  }
}

TEST_P(SeveralListers, SaveAStateWithOneBlobOrNone) {
  list_in_groups_of(1, mesh);
  Shard shard = weights();
  std::string note = "from the last";
  State state = state_of(shard.tensor());
  save(path, state, options());
  EXPECT_TRUE(verify(mesh, path).ok());
  if (is_last_rank()) state.add("note", &note);
  save(path, state, options(true));
  EXPECT_EQ(Reader(path).value("note"), Value(note));
}

MESHCKPT_WITH_BOTH_WRITERS(SeveralListers);

TEST_F(SeveralListersAlone, NoneListsMuchMoreThanItsRanksHaveAndNoneWritesIntoAnothersPage) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  State state(mesh);
  const ManyBlobs blobs(state);
  internal::Channel& channel = internal::MeshContext::of(mesh).channel();
  const auto captured = capture_blobs(internal::StateEntries::of(state), channel);
  const internal::BlobLayout layout = lay_out_blobs(channel, captured, {{}, {}, 4096, 1});
  EXPECT_LT(layout.records.size(), captured.size() * 5 / 4);
  const internal::ManifestShare share = share_manifest(channel, layout, {}, 8192, 4096);
  EXPECT_EQ(share.offset % 4096, 0);
  EXPECT_EQ(share.text.size() % 4096, 0U);
  EXPECT_LT(share.end.text.size(), 4096U + 2);
}

TEST_F(SeveralListersAlone, RefuseRanksThatDisagreeAsOneListerDoes) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  list_in_groups_of(ranks() > 2 ? 2 : 1, mesh);
  const auto refuses = [&](State state, Phrases phrases) {
    const ManyBlobs others(state);
    return fails_everywhere(
        ErrorCode::invalid_argument, [&] { save(path, state); }, phrases);
  };
  const bool is_far = rank() >= (ranks() - 1) / 2 * 2 + (ranks() == 2 ? 1 : 0);
  const std::int64_t number = is_far ? 1 : 0;
  TextSavable object(std::to_string(number));
  EXPECT_TRUE(refuses(State(mesh).add("n", &number), {"n: the ranks disagree", "different values"}));
  EXPECT_TRUE(refuses(State(mesh).add_feed("n", 7, object), {"share feed 7"}));
  EXPECT_TRUE(refuses(is_far ? State(mesh).add_per_rank("n", object) : State(mesh).add("n", &number),
                      {"a value on rank", "per-rank state on rank"}));
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(SeveralListersAlone, AFlippedBitInAnyListersTextIsFound) {
  list_in_groups_of(1, mesh);
  State state(mesh);
  const ManyBlobs blobs(state);
  save(path, state);
  const std::string file = read_file(path / "state.h5");
  for (const char* name : {R"("far/0")", R"("own/0")", R"("value/0")"}) {
    const auto flip = [&] { on_rank_zero([&] { flip_bit(path / "state.h5", std::int64_t(file.find(name)) + 1); }); };
    flip();
    EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { restore(path, state); }, {"manifest"}));
    flip();
  }
}

}  // namespace
}  // namespace meshckpt::test
