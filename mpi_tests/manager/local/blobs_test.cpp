#include "harness/many_blobs.hpp"
#include "manager/local/local_test.hpp"
#include "meshckpt/verify.hpp"
#include "storage/format/stored_elsewhere.hpp"
#include "storage/read/reader_access.hpp"

namespace meshckpt::test {
namespace {

using internal::ReaderAccess;
using LocalBlobs = LocalTest;

TEST_F(LocalBlobs, ThoseOfALargeJobOutliveAnyHostAndAreDrained) {
  ManyBlobs blobs(state);
  for (int lost = 0; lost < 4; ++lost) {
    list_in_groups_of(1 + lost % 2, mesh);
    place_ranks({0, 1, 2, 3});
    run_and_die({lost + 1});
    lose(lost);
    place_ranks({(lost + 3) % 4, (lost + 1) % 4, (lost + 2) % 4, (lost + 1) % 4});
    blobs.poison();
    EXPECT_EQ(resumed_step(), lost + 1);
    EXPECT_TRUE(blobs.is_whole());
  }
  Checkpointer(mesh, options()).close();
  blobs.poison();
  EXPECT_TRUE(stored_whole(4));
  EXPECT_TRUE(blobs.is_whole());
  EXPECT_TRUE(verify(mesh, step_path(4)).ok());
  EXPECT_EQ(log->text, "");
}

TEST_F(LocalBlobs, AStepThatLacksOneRanksStateOrRecordsIsNotWhole) {
  TextSavable large(std::string(300'000, 'x'));
  State only_blobs = State(mesh).add_per_rank("large", large);
  CheckpointerOptions given = options();
  given.local.copies = 1;
  for (const auto& [group, lack] : {std::pair(4, "has all of large"), std::pair(1, "a part of its manifest")}) {
    list_in_groups_of(group, mesh);
    Checkpointer checkpointer(mesh, given);
    checkpointer.save(1, only_blobs);
    checkpointer.wait();
    lose(2);
    EXPECT_EQ(checkpointer.restore(only_blobs), std::nullopt);
    EXPECT_TRUE(any_warned(lack));
    checkpointer.abandon();
  }
}

TEST_F(LocalBlobs, ARestoreBringsARankItsOwnStateAndTheFirstButNoOther) {
  // Each is enough for a bundle, so it lies on its rank's host.
  const std::string own(300'000, static_cast<char>('a' + rank()));
  TextSavable large(own);
  const State only_blobs = State(mesh).add_per_rank("large", large);
  CheckpointerOptions given = options();
  given.local.copies = 1;
  {
    Checkpointer writer(mesh, given);
    writer.save(1, only_blobs);
    writer.wait();
    writer.abandon();
  }
  place_ranks({1, 2, 3, 0});
  given.local.dir = options().local.dir;
  given.read_only = true;
  const auto bytes_after_restore = [&](bool reads_all_blobs) {
    std::shared_ptr<internal::StoredElsewhere> bytes;
    large.text = "poison";
    Checkpointer(mesh, given).restore([&](const std::filesystem::path& path) {
      bytes = ReaderAccess::inventory_of(ReaderAccess::together(mesh, path, reads_all_blobs)).elsewhere;
      return only_blobs;
    });
    EXPECT_EQ(large.text, own);
    return bytes;
  };
  const auto few = bytes_after_restore(false);
  const auto all = bytes_after_restore(rank() == 3);
  ASSERT_EQ(all->all_blobs().size(), 4U);
  for (const internal::StoredBlob& blob : all->all_blobs()) {
    const bool is_on_this_host = blob.key == (rank() + 1) % 4;
    EXPECT_EQ(!error_of([&] { (void)few->read(blob); }), blob.key == 0 || blob.key == rank() || is_on_this_host);
    EXPECT_EQ(all->read(blob), Bytes(300'000, std::byte('a' + blob.key)));
  }
}

}  // namespace
}  // namespace meshckpt::test
