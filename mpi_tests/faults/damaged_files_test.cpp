#include <fmt/core.h>

#include <map>
#include <random>

#include "faults/fault_test.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::test {
namespace {

struct SoundFile {
  std::filesystem::path path;
  std::string content;
  /// The offsets of all that is neither a tensor nor padding.
  std::vector<std::size_t> metadata;
};

std::vector<SoundFile> read_sound_files(const std::filesystem::path& checkpoint) {
  const internal::Inventory inventory = internal::read_inventory(checkpoint, internal::Detail::listing);
  std::vector<SoundFile> files;
  for (const internal::StoredFile& stored : inventory.files) {
    std::string rest = read_file(stored.path);
    SoundFile file{stored.path, rest, {}};
    for (const internal::StoredTensor& tensor : inventory.tensors) {
      if (tensor.file == files.size()) std::fill_n(rest.begin() + tensor.offset.value(), tensor.info.bytes(), '\0');
    }
    for (std::size_t at = 0; at < rest.size(); ++at) {
      if (rest.find_first_not_of('\0', at / 16 * 16) < at / 16 * 16 + 16) file.metadata.push_back(at);
    }
    files.push_back(std::move(file));
  }
  return files;
}

class DamagedFiles : public FaultTest {
 protected:
  /// Returns what it did. Of ten cases, one cuts the file short, three flip any bit, and six flip one of the metadata.
  static std::string damage(const SoundFile& file, int number, std::mt19937_64& random) {
    const bool anywhere = number % 10 <= 3 && number % 20 != 0;
    const std::size_t at = anywhere ? random() % file.content.size() : file.metadata[random() % file.metadata.size()];
    const int bit = static_cast<int>(random() % 8);
    std::string content = file.content;
    content[at] = static_cast<char>(content[at] ^ (1 << bit));
    if (number % 10 == 0) content.resize(at);
    on_rank_zero([&] { write_file(file.path, content); });
    return number % 10 == 0 ? fmt::format("cut at byte {}", at) : fmt::format("bit {} of byte {}", bit, at);
  }

  /// Whether the damage was reported. It must be as `corrupt`, or a Checkpointer would not fall back.
  bool is_reported() {
    const std::optional<Error> error = error_of([&] { restore(path, model.poisoned()); });
    if (error) {
      EXPECT_EQ(error->code(), ErrorCode::corrupt) << error->what();
      return true;
    }
    EXPECT_EQ(model.version(), 7);
    const Metadata metadata = Reader(mesh, path).metadata();
    EXPECT_EQ(metadata.step, 7);
    EXPECT_EQ(metadata.metrics, (Metrics{{"loss", 0.25}}));
    return false;
  }
};

TEST_F(DamagedFiles, GiveAnErrorOrExactlyTheRightValues) {
  save(path, model.at(7), {.step = 7, .metrics = {{"loss", 0.25}}, .storage = Model::storage()});
  const std::vector<SoundFile> files = read_sound_files(path);
  std::mt19937_64 random(1);
  const int cases = whole_or_quick(2000, 300);
  int reported = 0;
  for (int number = 0; number < cases; ++number) {
    const SoundFile& file = files[random() % 4 == 0 ? 1 : 0];
    SCOPED_TRACE(file.path.filename().string() + ": " + damage(file, number, random));
    const bool was_reported = is_reported();
    EXPECT_TRUE(was_reported || number % 10 != 0) << "a file that is cut short went unnoticed";
    reported += was_reported ? 1 : 0;
    on_rank_zero([&] { write_file(file.path, file.content); });
  }
  EXPECT_FALSE(is_reported());
  print_count(fmt::format("{} bit flips and {} truncations: {} reported as corrupt, {} restored exactly",
                          cases - cases / 10, cases / 10, reported, cases - reported));
}

}  // namespace
}  // namespace meshckpt::test
