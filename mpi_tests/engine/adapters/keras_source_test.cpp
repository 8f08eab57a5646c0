#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>

#include "engine/adapters/plain_file.hpp"
#include "storage/sources/zip_bytes.hpp"

namespace meshckpt::test {
namespace {

namespace fs = std::filesystem;

/// Variable 0 of a group is read in place, and any other through HDF5.
void write_weights(const fs::path& path, const Model& model) {
  const PlainFile file(path);
  for (const auto& [name, grid] : model) {
    file.write(name, grid, H5P_DEFAULT, name.ends_with("/0") ? H5T_STD_I32LE : H5T_STD_I32BE);
  }
}

Model dense_layer() {
  return {{"layers/dense/vars/0", Grid::counting({37, 5})}, {"layers/dense/vars/1", Grid::counting({5}, 900)}};
}

/// Local.
std::vector<RawMember> keras_members() {
  write_weights(scratch() / "loose.h5", dense_layer());
  return {{"metadata.json", "{}"}, {"config.json", "{}", 8}, {"model.weights.h5", read_file(scratch() / "loose.h5")}};
}

/// Collective.
fs::path keras_archive(const std::function<std::string(std::vector<RawMember>)>& make,
                       const char* name = "model.keras") {
  on_rank_zero([&] { write_file(scratch() / name, make(keras_members())); });
  return scratch() / name;
}

::testing::AssertionResult keras_refused(const fs::path& path, ErrorCode code, Phrases phrases) {
  return is_refused(path, {}, dense_layer(), code, phrases);
}

TEST(KerasArchive, RestoresUnderAnyNameInEitherFormOfZip) {
  for (const ZipForm& form : {ZipForm{}, {.is_zip64 = true}, {.comment = "PK\x05\x06 is where an end record starts"}}) {
    for (const char* name : {"model.keras", "download"}) {
      EXPECT_TRUE(
          restores_as(keras_archive([&](auto members) { return zip_file(members, form); }, name), {}, dense_layer()));
    }
  }
  EXPECT_TRUE(restores_as(scratch(), {}, dense_layer()));
}

TEST(KerasArchive, WeightsMayLieBeyondFourGibibytes) {
  on_rank_zero([] {
    const ZipForm form{.is_zip64 = true, .offset = std::uint64_t{5} << 30};
    std::ofstream file(scratch() / "model.keras", std::ios::binary);
    file << "PK\x03\x04";
    file.seekp(static_cast<std::streamoff>(form.offset)) << zip_file(keras_members(), form);
  });
  EXPECT_TRUE(restores_as(scratch() / "model.keras", {}, dense_layer()));
}

TEST(KerasArchive, AssetsAreListedAsSkipped) {
  const auto path = keras_archive([](auto members) {
    members.insert(members.begin(), {{"assets/", ""}, {"assets/words.txt", "a b c"}});
    return zip_file(members);
  });
  EXPECT_EQ(Reader(path).skipped(), std::vector<std::string>{"assets/words.txt"});
}

TEST(KerasArchive, SaysWhyItsWeightsCannotBeRead) {
  const auto with_weights = [](const RawMember& weights) {
    return keras_archive([&](auto members) { return zip_file({members.front(), weights}); });
  };
  const std::string name = "model.weights.h5";
  EXPECT_TRUE(keras_refused(with_weights({name, "x", 8}), ErrorCode::unsupported, {"compressed", "unzip"}));
  EXPECT_TRUE(keras_refused(with_weights({name, "x", 0, 1}), ErrorCode::unsupported, {"encrypted"}));
  EXPECT_TRUE(keras_refused(with_weights({"model.weights.npz", "x"}), ErrorCode::unsupported, {"lacks", name}));
  EXPECT_TRUE(keras_refused(with_weights({name, "not HDF5"}), ErrorCode::corrupt, {"model.keras"}));
}

TEST(KerasArchive, ACutOffDownloadIsNamed) {
  for (const std::size_t length : {0, 1, 20, 100, 2000}) {
    const auto path = keras_archive([&](auto members) { return zip_file(members).substr(0, length); });
    EXPECT_TRUE(keras_refused(path, ErrorCode::corrupt, {"model.keras", "cut-off download"})) << length;
  }
}

TEST(KerasArchive, TheNextMemberDoesNotStandInForWeightsThatAreCutOff) {
  const auto path = keras_archive([](auto members) {
    members.back().content.resize(members.back().content.size() - 8);
    members.push_back({"assets/words.txt", std::string(100, 'a')});
    return zip_file(members);
  });
  EXPECT_TRUE(keras_refused(path, ErrorCode::corrupt, {"model.keras"}));
}

TEST(KerasArchive, OffsetsThatLeadElsewhereAreDamage) {
  for (const std::uint64_t shift : {std::uint64_t{1}, std::uint64_t{1} << 40, std::uint64_t{1} << 63}) {
    const auto path =
        keras_archive([&](auto members) { return zip_file(members, {.is_zip64 = true, .offset = shift}); });
    EXPECT_TRUE(keras_refused(path, ErrorCode::corrupt, {"model.keras", "zip archive is damaged"})) << shift;
  }
}

fs::path keras_shard(int number) {
  return scratch() / fmt::format("model_{:05}.weights.h5", number);
}

/// Collective. The layer's two variables have a shard each, and 760 bytes in all.
fs::path keras_index(std::string_view weight_map, std::string_view total_size = "760.0") {
  on_rank_zero([&] {
    int number = 0;
    for (const auto& variable : dense_layer()) write_weights(keras_shard(number++), {variable});
    write_file(scratch() / "model.weights.json",
               fmt::format(R"({{"metadata":{{"total_size":{}}},"weight_map":{{{}}}}})", total_size, weight_map));
  });
  return scratch() / "model.weights.json";
}

constexpr std::string_view both_shards = R"("/layers/dense/vars":["model_00000.weights.h5","model_00001.weights.h5"])";

TEST(KerasShards, RestoreByTheirIndexOrTheirFolder) {
  EXPECT_TRUE(restores_as(keras_index(both_shards), {}, dense_layer()));
  EXPECT_TRUE(restores_as(scratch(), {}, dense_layer()));
  on_rank_zero([] { fs::rename(scratch() / "model.weights.json", scratch() / "renamed"); });
  EXPECT_TRUE(restores_as(scratch() / "renamed", {}, dense_layer()));
  EXPECT_TRUE(keras_refused(scratch(), ErrorCode::corrupt, {"model_00000.weights.h5", "index", "missing"}));
}

TEST(KerasShards, MayBeMoreThanAreKeptOpen) {
  Model model;
  std::vector<std::string> weight_map;
  for (int number = 0; number < 70; ++number) {
    const std::string group = fmt::format("layers/{}/vars", number);
    const Model layer{{group + "/0", Grid::counting({4}, number)}, {group + "/1", Grid::counting({4}, 100 + number)}};
    on_rank_zero([&] { write_weights(keras_shard(number), layer); });
    model.insert(layer.begin(), layer.end());
    weight_map.push_back(fmt::format(R"("/{}":"{}")", group, keras_shard(number).filename().string()));
  }
  on_rank_zero([&] {
    write_file(scratch() / "model.weights.json", fmt::format(R"({{"weight_map":{{{}}}}})", fmt::join(weight_map, ",")));
  });
  EXPECT_TRUE(restores_as(scratch(), {}, model));
}

TEST(KerasShards, WhatIsMissingOrThereTwiceIsAnError) {
  const fs::path index = keras_index(both_shards);
  on_rank_zero([] { write_weights(keras_shard(1), dense_layer()); });
  EXPECT_TRUE(keras_refused(index, ErrorCode::corrupt, {"layers/dense/vars/0", "also in"}));
  on_rank_zero([] { write_weights(keras_shard(1), {{"layers/dense/vars_1/0", Grid::counting({5})}}); });
  EXPECT_TRUE(keras_refused(index, ErrorCode::corrupt, {"model_00001.weights.h5", "layers/dense/vars", "has none"}));
  on_rank_zero([] { fs::remove(keras_shard(1)); });
  EXPECT_TRUE(keras_refused(index, ErrorCode::corrupt, {"model_00001.weights.h5", "missing"}));
  for (const char* total_size : {"760.0", "760"}) {
    EXPECT_TRUE(keras_refused(keras_index(R"("/layers/dense/vars":"model_00000.weights.h5")", total_size),
                              ErrorCode::corrupt, {"740 of its 760 bytes"}));
  }
}

TEST(KerasShards, ABadIndexIsRefused) {
  const auto refused_with = [](std::string_view entry, std::string_view phrase) {
    return keras_refused(keras_index(fmt::format("{},{}", both_shards, entry)), ErrorCode::corrupt, {phrase});
  };
  EXPECT_TRUE(refused_with(R"("/vars":["../model_00000.weights.h5"])", "outside its folder"));
  EXPECT_TRUE(refused_with(R"("/vars":"/model_00000.weights.h5")", "outside its folder"));
  EXPECT_TRUE(refused_with(R"("/vars":[])", "no shard"));
  EXPECT_TRUE(refused_with(R"("/vars":[[]])", "no file name"));
  EXPECT_TRUE(refused_with(R"("/vars":"model.weights.json")", "not an HDF5 file"));
  EXPECT_TRUE(refused_with(R"("/vars")", "not valid JSON"));
}

TEST(KerasFolder, StandsForItsOnlyModel) {
  on_rank_zero([] { write_weights(scratch() / "epoch_1.weights.h5", dense_layer()); });
  EXPECT_TRUE(restores_as(scratch(), {}, dense_layer()));
  on_rank_zero([] { write_weights(scratch() / "task.weights.h5", {}); });
  EXPECT_TRUE(keras_refused(scratch(), ErrorCode::invalid_argument, {"several models", "task.weights.h5"}));
  on_rank_zero([] { fs::rename(scratch() / "epoch_1.weights.h5", scratch() / "model.weights.h5"); });
  EXPECT_TRUE(restores_as(scratch(), {}, dense_layer()));
}

}  // namespace
}  // namespace meshckpt::test
