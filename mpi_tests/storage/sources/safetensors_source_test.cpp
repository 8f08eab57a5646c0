#include <sys/stat.h>

#include "harness/harness.hpp"
#include "meshckpt/reader.hpp"
#include "storage/sources/safetensors_bytes.hpp"

namespace meshckpt::test {
namespace {

namespace fs = std::filesystem;
using Contents = std::map<std::string, std::string>;

constexpr const char* first_shard = "model-00001-of-00002.safetensors";
constexpr const char* second_shard = "model-00002-of-00002.safetensors";
constexpr const char* index_name = "model.safetensors.index.json";

RawTensor text_tensor(const std::string& name, const std::string& text) {
  return {name, "U8", {std::ssize(text)}, text};
}

Contents contents_of(const fs::path& path) {
  const Reader reader(path);
  Contents contents;
  for (const TensorInfo& info : reader.tensors()) {
    std::string& bytes = contents[info.name];
    bytes.resize(info.bytes());
    reader.read(info.name, Box::whole(info.shape), std::as_writable_bytes(std::span(bytes)));
  }
  return contents;
}

/// Tensor "a" is in the first shard and "b" in the second.
fs::path sharded_folder(const fs::path& folder) {
  fs::create_directories(folder);
  write_file(folder / first_shard, safetensors_file({text_tensor("a", "first")}));
  write_file(folder / second_shard, safetensors_file({text_tensor("b", "second")}));
  write_file(folder / index_name,
             std::string(R"({"weight_map":{"a":")") + first_shard + R"(","b":")" + second_shard + R"("}})");
  return folder;
}

::testing::AssertionResult source_refused(const fs::path& path, ErrorCode code, Phrases phrases) {
  return fails(
      code, [&] { (void)Reader(path); }, phrases);
}

TEST(SafetensorsSource, ReadsUnalignedAndEmptyTensors) {
  const std::string floats = bytes_of<float>({1, 2, 3});
  write_file(scratch() / "no extension",
             safetensors_file({text_tensor("odd", "x"), {"f", "F32", {3}, floats}, {"none", "I64", {0, 8}, ""}},
                              R"({"by":"us"})"));
  EXPECT_EQ(contents_of(scratch() / "no extension"), (Contents{{"f", floats}, {"none", ""}, {"odd", "x"}}));
  EXPECT_EQ(Reader(scratch() / "no extension").metadata().attributes, (Attributes{{"by", "us"}}));
}

TEST(SafetensorsSource, AHeaderLengthThatSpellsAnotherSignatureMisleadsNobody) {
  for (const std::size_t length : {0x0280, 0x8b1f, int{'{'}}) {
    std::string header = R"({"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})";
    header.resize(length, ' ');
    write_file(scratch() / "w", framed(header, "x"));
    EXPECT_EQ(contents_of(scratch() / "w"), (Contents{{"w", "x"}}));
  }
}

TEST(SafetensorsSource, ShardsMayHaveTheIndexOfAVariant) {
  const fs::path folder = sharded_folder(scratch() / "model");
  fs::rename(folder / index_name, folder / "model.safetensors.index.fp16.json");
  EXPECT_EQ(contents_of(folder), (Contents{{"a", "first"}, {"b", "second"}}));
}

TEST(SafetensorsSource, AnotherJsonFileIsNotADamagedIndex) {
  write_file(scratch() / "config.json", R"({"model_type":"gpt2"})");
  EXPECT_TRUE(source_refused(scratch() / "config.json", ErrorCode::invalid_argument, {"not a checkpoint"}));
}

TEST(SafetensorsSource, AFolderStandsForItsOnlyModel) {
  write_file(scratch() / "adapter_model.safetensors", safetensors_file({text_tensor("w", "x")}));
  write_file(scratch() / "._adapter_model.safetensors", "left by macOS");
  write_file(scratch() / "training_args.bin", "PK\x03\x04");
  EXPECT_EQ(contents_of(scratch()), (Contents{{"w", "x"}}));
  write_file(scratch() / "other.safetensors", safetensors_file({}));
  EXPECT_TRUE(source_refused(scratch(), ErrorCode::invalid_argument, {"several models", "other.safetensors"}));
  write_file(scratch() / "model.safetensors", safetensors_file({text_tensor("main", "y")}));
  EXPECT_EQ(contents_of(scratch()), (Contents{{"main", "y"}}));
}

TEST(SafetensorsSource, ReadsShardsByTheirFolderOrTheirIndex) {
  const fs::path folder = sharded_folder(scratch() / "mod\xC3\xA8le final");
  fs::permissions(folder, fs::perms::owner_write, fs::perm_options::remove);
  for (const fs::path& path : {folder, folder / "", folder / index_name}) {
    EXPECT_EQ(contents_of(path), (Contents{{"a", "first"}, {"b", "second"}}));
  }
  fs::permissions(folder, fs::perms::owner_write, fs::perm_options::add);
}

TEST(SafetensorsSource, ReadsAHuggingFaceCacheOfLinks) {
  const fs::path repository = scratch() / "models--us--tiny";
  sharded_folder(repository / "blobs");
  for (const char* folder : {"refs", "snapshots/0123", "snapshots/abcd"}) fs::create_directories(repository / folder);
  for (const char* name : {first_shard, second_shard, index_name}) {
    const std::string blob = "blob" + std::to_string(std::hash<std::string>()(name));
    fs::rename(repository / "blobs" / name, repository / "blobs" / blob);
    fs::create_symlink("../../blobs/" + blob, repository / "snapshots/abcd" / name);
  }
  const Contents expected = {{"a", "first"}, {"b", "second"}};
  EXPECT_EQ(contents_of(repository / "snapshots/abcd"), expected);
  EXPECT_TRUE(source_refused(repository, ErrorCode::invalid_argument, {"2 revisions"}));
  write_file(repository / "refs/main", "abcd");
  EXPECT_EQ(contents_of(repository), expected);
  fs::remove_all(repository / "blobs");
  EXPECT_TRUE(source_refused(repository / "snapshots/abcd", ErrorCode::not_found, {"symbolic link", "missing"}));
}

TEST(SafetensorsSource, TheIndexDecidesWhereATensorIs) {
  const fs::path folder = sharded_folder(scratch());
  write_file(folder / second_shard,
             safetensors_file({text_tensor("a", "stale"), text_tensor("b", "second"), text_tensor("c", "unlisted")}));
  EXPECT_EQ(contents_of(folder), (Contents{{"a", "first"}, {"b", "second"}, {"c", "unlisted"}}));
  write_file(folder / first_shard, safetensors_file({text_tensor("a", "first"), text_tensor("c", "again")}));
  EXPECT_TRUE(source_refused(folder, ErrorCode::corrupt, {"\"c\"", first_shard, second_shard}));
  write_file(folder / first_shard, safetensors_file({}));
  EXPECT_TRUE(source_refused(folder, ErrorCode::corrupt, {"\"a\"", first_shard, "lacks it"}));
}

TEST(SafetensorsSource, NamesAShardOrAnIndexThatIsMissing) {
  const fs::path folder = sharded_folder(scratch());
  write_file(folder / second_shard, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n");
  EXPECT_TRUE(source_refused(folder, ErrorCode::invalid_argument, {second_shard, "Git LFS pointer"}));
  fs::remove(folder / second_shard);
  EXPECT_TRUE(source_refused(folder, ErrorCode::corrupt, {second_shard, "shard", "missing"}));
  fs::remove(folder / index_name);
  EXPECT_TRUE(source_refused(folder, ErrorCode::corrupt, {index_name, "missing"}));
}

TEST(SafetensorsSource, NamesADownloadThatWasCutOffAnywhere) {
  const std::string whole = safetensors_file({text_tensor("w", "0123456789")});
  for (std::size_t length = 0; length < whole.size(); ++length) {
    write_file(scratch() / "model.safetensors", whole.substr(0, length));
    EXPECT_TRUE(source_refused(scratch(), ErrorCode::corrupt, {"model.safetensors", "cut-off download"})) << length;
  }
}

TEST(SafetensorsSource, SaysWhatAFileIsInstead) {
  const auto refused_as = [](const std::string& content, ErrorCode code, std::string_view phrase) {
    write_file(scratch() / "pytorch_model.bin", content);
    return source_refused(scratch() / "pytorch_model.bin", code, {phrase});
  };
  EXPECT_TRUE(refused_as(std::string("PK\x03\x04\0\0\x08\x08\0\0", 10), ErrorCode::unsupported, "pickle"));
  EXPECT_TRUE(refused_as("\x80\x02\x8a\x0al\xfc\x9c", ErrorCode::unsupported, "pickle"));
  EXPECT_TRUE(refused_as("GGUF\x03", ErrorCode::unsupported, "GGUF"));
  EXPECT_TRUE(refused_as("<!DOCTYPE html><html>", ErrorCode::invalid_argument, "web page"));
  EXPECT_TRUE(refused_as("some notes", ErrorCode::invalid_argument, "not a checkpoint"));
  fs::rename(scratch() / "pytorch_model.bin", scratch() / "model.pt");
  write_file(scratch() / "optimizer.pt", "more notes");
  EXPECT_TRUE(source_refused(scratch(), ErrorCode::unsupported, {"model.pt", "pickle"}));
}

TEST(SafetensorsSource, SaysWhatAPathIsInstead) {
  EXPECT_TRUE(source_refused(scratch() / "nothing", ErrorCode::not_found, {"nothing"}));
  EXPECT_TRUE(source_refused(scratch(), ErrorCode::not_found, {"not a checkpoint"}));
  fs::create_directory(scratch() / "step_00000010");
  EXPECT_TRUE(source_refused(scratch(), ErrorCode::not_found, {"run folder", "step_00000010"}));
  ASSERT_EQ(::mkfifo((scratch() / "model.safetensors").c_str(), 0600), 0);
  EXPECT_TRUE(source_refused(scratch(), ErrorCode::invalid_argument, {"not a regular file"}));
}

}  // namespace
}  // namespace meshckpt::test
