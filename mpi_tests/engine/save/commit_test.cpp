#include <stdexcept>

#include "engine/engine_test.hpp"
#include "engine/restrictions.hpp"

namespace meshckpt::test {
namespace {

/// A checkpoint of seed 0 is at `path`, and `newer` is a state of seed 1.
class Commit : public WriterTest {
 protected:
  Commit() {
    save(path, newer, options());
    shard.fill(1);
  }

  /// Collective.
  void expect_old_checkpoint_alone_and_next_save_works() {
    EXPECT_EQ(list_directory(scratch()), Names{"checkpoint"});
    EXPECT_TRUE(holds_weights(path, 0));
    save(path, newer, options(true));
    EXPECT_TRUE(holds_weights(path, 1));
  }

  Shard shard = weights("-, x");
  State newer = state_of(shard.tensor());
};
MESHCKPT_WITH_BOTH_WRITERS(Commit);

TEST_P(Commit, ReplacesACheckpointOnlyWhenAsked) {
  EXPECT_TRUE(fails_everywhere(ErrorCode::already_exists, [&] { save(path, newer, options()); }, {"overwrite"}));
  expect_old_checkpoint_alone_and_next_save_works();
  EXPECT_EQ(list_directory(scratch()), Names{"checkpoint"});
  EXPECT_EQ(warnings, "");
}

TEST_P(Commit, NeverReplacesWhatIsNotACheckpoint) {
  on_rank_zero([] {
    std::filesystem::create_directories(scratch() / "folder");
    std::filesystem::create_directories(scratch() / "lookalike");
    for (const char* file : {"file", "folder/notes.txt", "lookalike/state.h5", "checkpoint/notes.txt"})
      write_file(scratch() / file, "mine");
  });
  for (const char* name : {"file", "folder", "lookalike", "checkpoint"}) {
    EXPECT_TRUE(fails_everywhere(ErrorCode::already_exists, [&] { save(scratch() / name, newer, options(true)); }))
        << name;
  }
  for (const char* file : {"file", "folder/notes.txt", "lookalike/state.h5", "checkpoint/notes.txt"})
    EXPECT_EQ(read_file(scratch() / file), "mine");
}

TEST_P(Commit, MakesParentsAndTakesAnySpellingOfThePath) {
  for (const char* name : {"a/b/c", "slash/", "a/../dots", "colon:and space é"}) {
    save(scratch() / name, newer, options());
    EXPECT_TRUE(holds_weights(scratch() / name, 1)) << name;
  }
  EXPECT_EQ(list_directory(scratch() / "slash"), Names{"state.h5"});
}

TEST_P(Commit, ShowsNothingUnderTheFinalNameUntilAllIsWritten) {
  SaveOptions watching = options();
  int calls = 0;
  watching.progress = [&](const Progress&) {
    ++calls;
    EXPECT_FALSE(std::filesystem::exists(scratch() / "new"));
  };
  save(scratch() / "new", newer, watching);
  EXPECT_GT(calls, 1);
}

TEST_P(Commit, PublishesNothingWhenOneRankFailsHalfWay) {
  SaveOptions failing = options(true);
  failing.progress = [](const Progress& progress) {
    if (is_last_rank() && 2 * progress.bytes_done >= progress.bytes_total) throw std::runtime_error("half way");
  };
  const std::optional<Error> error = error_of([&] { save(path, newer, failing); });
  EXPECT_TRUE(fails_everywhere(ErrorCode::callback, [&] { throw Error(error.value()); }, {"cannot save", "half way"}));
  EXPECT_TRUE(ranks() == 1 || error->rank() == ranks() - 1);
  expect_old_checkpoint_alone_and_next_save_works();
}

TEST_P(Commit, LeavesTheOldCheckpointWhenTheDiskIsFull) {
  {
    const FileSizeLimit limit(100000);
    EXPECT_TRUE(fails_everywhere(ErrorCode::no_space, [&] { save(path, newer, options(true)); }, {"state.h5"}));
  }
  expect_old_checkpoint_alone_and_next_save_works();
}

TEST_P(Commit, LeavesTheOldCheckpointWithoutPermissionToWrite) {
  {
    const WithoutPermissions read_only(scratch(), std::filesystem::perms::owner_write);
    if (!read_only.refuses(W_OK)) MESHCKPT_MACHINE_LACKS("a file system that holds root to permissions");
    EXPECT_TRUE(
        fails_everywhere(ErrorCode::permission_denied, [&] { save(path, newer, options(true)); }, {path.string()}));
  }
  expect_old_checkpoint_alone_and_next_save_works();
}

}  // namespace
}  // namespace meshckpt::test
