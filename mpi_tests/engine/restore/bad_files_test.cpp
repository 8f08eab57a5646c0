#include "engine/engine_test.hpp"
#include "engine/restrictions.hpp"

namespace meshckpt::test {
namespace {

/// A checkpoint of two files, with a tensor in each, a value and per-rank state.
class BadFiles : public EngineTest {
 protected:
  BadFiles() {
    SaveOptions options{.attributes = {{"owner", "an attribute"}}, .storage = small_blocks()};
    options.storage.part_files = 2;
    save(path, state, options);
    note = generator.text = "untouched";
  }

  /// Collective. Flips a bit where the checkpoint holds `bytes`.
  void damage(std::string_view bytes) {
    int found = 0;
    on_rank_zero([&] {
      for (const std::string& file : list_directory(path)) {
        const std::size_t offset = read_file(path / file).find(bytes);
        if (offset == std::string::npos) continue;
        flip_bit(path / file, static_cast<std::int64_t>(offset));
        ++found;
      }
    });
    EXPECT_EQ(sum_over_ranks(found), 1);
  }

  /// Collective. Also checks that no value or `Savable` was set.
  [[nodiscard]] ::testing::AssertionResult is_refused(ErrorCode code, Phrases phrases) {
    auto result = fails_everywhere(
        code, [&] { restore(path, state); }, phrases);
    EXPECT_EQ(note + generator.text, "untoucheduntouched");
    return result;
  }

  Shard first = weights("x", 1);
  Shard second = weights("-, x", 2);
  std::string note = "a stored value";
  TextSavable generator{"generator " + std::to_string(rank())};
  State state = state_of(first.tensor()).add("w2", second.tensor()).add("note", &note).add_per_rank("rng", generator);
};

TEST_F(BadFiles, ACheckpointThatIsNotThereIsNotFound) {
  path = scratch() / "nowhere";
  EXPECT_TRUE(is_refused(ErrorCode::not_found, {path.string()}));
}

TEST_F(BadFiles, AMissingPartFileIsNamed) {
  on_rank_zero([&] { std::filesystem::remove(path / "part-0001.h5"); });
  EXPECT_TRUE(is_refused(ErrorCode::corrupt, {"part-0001.h5", "missing"}));
}

TEST_F(BadFiles, AFileThatIsCutShortIsFoundBeforeAnythingChanges) {
  first.poison();
  for (const char* name : {"part-0001.h5", "state.h5"}) {
    const std::uintmax_t whole = std::filesystem::file_size(path / name);
    for (const std::uintmax_t size : {whole - 1, whole / 2, std::uintmax_t{100}, std::uintmax_t{0}}) {
      on_rank_zero([&] { std::filesystem::resize_file(path / name, size); });
      EXPECT_TRUE(is_refused(ErrorCode::corrupt, {name})) << size << " bytes";
    }
  }
  EXPECT_TRUE(first.holds_poison());
}

TEST_F(BadFiles, OneFlippedBitOfATensorFailsOnlyRestoresThatNeedIt) {
  const Bytes row = pattern(DType::float32, {300, 256}, {{299, 250}, {1, 6}}, 2);
  damage({reinterpret_cast<const char*>(row.data()), row.size()});
  EXPECT_TRUE(is_refused(ErrorCode::corrupt, {"w2", "block 74", "checksum", "unspecified"}));
  EXPECT_TRUE(holds_weights(path, 1));
  EXPECT_EQ(Reader(path).tensor("w2").shape, (Shape{300, 256}));
}

TEST_F(BadFiles, OneFlippedBitOfAValueIsFound) {
  damage("a stored value");
  EXPECT_TRUE(is_refused(ErrorCode::corrupt, {"note", "checksum"}));
}

TEST_F(BadFiles, OneFlippedBitOfOneRanksStateFailsAll) {
  damage("generator " + std::to_string(ranks() - 1));
  EXPECT_TRUE(is_refused(ErrorCode::corrupt, {"rng", "checksum"}));
}

TEST_F(BadFiles, OneFlippedBitOfTheMetadataIsFound) {
  damage("an attribute");
  EXPECT_TRUE(is_refused(ErrorCode::corrupt, {"state.h5", "checksum"}));
}

TEST_F(BadFiles, NoPermissionToReadIsNotMistakenForDamage) {
  using std::filesystem::perms;
  for (const std::filesystem::path& locked : {path, path / "state.h5", path / "part-0001.h5"}) {
    const WithoutPermissions unreadable(locked, perms::all);
    if (!unreadable.refuses(R_OK)) MESHCKPT_MACHINE_LACKS("a file system that holds root to permissions");
    EXPECT_TRUE(is_refused(ErrorCode::permission_denied, {path.string()})) << locked;
  }
}

TEST_F(BadFiles, AReadOnlyCheckpointRestores) {
  const WithoutPermissions folder(path, std::filesystem::perms::owner_write);
  const WithoutPermissions file(path / "state.h5", std::filesystem::perms::owner_write);
  EXPECT_TRUE(holds_weights(path, 1));
}

}  // namespace
}  // namespace meshckpt::test
