#include <algorithm>
#include <csignal>
#include <thread>

#include "cli/command.hpp"
#include "meshckpt/reader.hpp"
#include "storage/hdf5/hdf5.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::test {
namespace {

namespace fs = std::filesystem;

/// Every dtype of safetensors at odd sizes, and one tensor that takes several transfers.
std::vector<Weights> mixed_weights() {
  std::vector<Weights> tensors = {patterned("big", DType::float32, {1501, 2003}),
                                  patterned("none", DType::int8, {0, 8}),
                                  patterned("scalar \xC3\xA9/\"..", DType::float64, {})};
  for (const DType dtype : all_dtypes()) {
    if (dtype != DType::complex128) tensors.push_back(patterned("t/" + std::string(to_string(dtype)), dtype, {3, 7}));
  }
  std::ranges::sort(tensors, {}, &Weights::name);
  return tensors;
}

Words names_in(const std::string& path) {
  Words names;
  for (const Weights& tensor : load_weights(path)) names.push_back(tensor.name);
  return names;
}

/// One tensor of zeros, in a file that takes no space.
void write_sparse_safetensors(const std::string& path, std::int64_t bytes) {
  const std::string head = framed(R"({"w":{"dtype":"F32","shape":)" + internal::format_shape({bytes / 4}) +
                                  R"(,"data_offsets":)" + internal::format_shape({0, bytes}) + "}}");
  write_file(scratch() / path, head);
  fs::resize_file(scratch() / path, head.size() + bytes);
}

TEST(Convert, EveryBitSurvivesExportAndImport) {
  const std::vector<Weights> tensors = mixed_weights();
  save_weights("saved", tensors, {.attributes = {{"by", "us"}}, .storage = {.block_bytes = 4096}});
  for (const std::string out : {"one.safetensors", "new/folder/"}) {
    ASSERT_TRUE(command({"export", "saved", out}).is(0, {"exported 22 tensors"}));
    EXPECT_TRUE(load_weights(out) == tensors);
    ASSERT_TRUE(command({"import", out, "again", "--force"}).is(0, {"imported 22 tensors"}));
    EXPECT_TRUE(load_weights("again") == tensors);
    EXPECT_EQ(Reader(scratch() / "again").metadata().attributes, (Attributes{{"by", "us"}, {"format", "pt"}}));
    EXPECT_TRUE(command({"verify", "again"}).is(0));
    EXPECT_TRUE(command({"diff", "saved", out}).is(0));
  }
  for (const auto& tensor : read_inventory(scratch() / "one.safetensors", internal::Detail::listing).tensors) {
    EXPECT_EQ(tensor.offset.value_or(1) % tensor.info.element_bytes, 0) << tensor.info.name;
  }
  EXPECT_EQ(list_directory(scratch()), (Words{"again", "new", "one.safetensors", "saved"}));
}

TEST(Convert, RanksShareTheWork) {
  save_weights("saved", mixed_weights());
  ASSERT_TRUE(command({"export", "saved", "alone.safetensors", "--dtype", "float64"}).is(0));
  const Outcome exported = command_on_three_ranks({"export", "saved", "shared.safetensors", "--dtype=fp64", "--json"});
  EXPECT_EQ(exported.json("/files"), R"(["shared.safetensors"])");
  EXPECT_TRUE(read_file(scratch() / "shared.safetensors") == read_file(scratch() / "alone.safetensors"));

  EXPECT_EQ(command_on_three_ranks({"import", "shared.safetensors", "again", "--json"}).json("/tensors"), "22");
  EXPECT_EQ(Reader(scratch() / "again").metadata().ranks, 3);
  EXPECT_TRUE(load_weights("again") == load_weights("alone.safetensors"));

  damage_tensor("again", "big", 24'000'000);
  const Outcome failed = command_on_three_ranks({"export", "again", "lost", "--json"});
  EXPECT_TRUE(failed.is(1, {"big", "on rank 2"}));
  EXPECT_EQ(failed.json("/error/code"), R"("corrupt")");
  EXPECT_EQ(list_directory(scratch()), (Words{"again", "alone.safetensors", "saved", "shared.safetensors"}));
}

TEST(Convert, SelectsRenamesAndCastsOnlyFloats) {
  write_file(scratch() / "in.safetensors",
             safetensors_file({{"net.ids", "I32", {1}, bytes_of<int>({70'000})},
                               {"net.h.12.w", "F32", {2}, bytes_of<std::uint32_t>({0x4048F5C3, 0x40488000})},
                               {"adam.m", "F6_E2M3", {4}, "xyz"}}));
  const std::vector<Weights> expected = {{"layer12/w", DType::bfloat16, {2}, bytes_of<std::uint16_t>({0x4049, 0x4048})},
                                         vector_of<int>("model.ids", {70'000})};
  for (const std::string verb : {"import", "export"}) {
    EXPECT_TRUE(command({verb, "in.safetensors", verb}).is(2, {"adam.m", "F6_E2M3", "--only"}));
    ASSERT_TRUE(command({verb, "--only", "net.h.*", "--only", "[n]et.id[s]", "in.safetensors", verb, "--rename",
                         "net.h.#.*=layer#/*", "--rename", "net=model", "--dtype", "bfloat16"})
                    .is(0));
    EXPECT_TRUE(load_weights(verb) == expected);
  }
}

TEST(Convert, RefusesFlagsThatAreMostLikelySlips) {
  save_weights("saved",
               {vector_of<float>("a", {1}), vector_of<float>("b", {2}), patterned("z", DType::complex128, {})});
  const auto refused = [](Words flags, std::string_view phrase) {
    flags.insert(flags.begin(), {"export", "saved", "out"});
    return command(flags).is(2, {phrase});
  };
  EXPECT_TRUE(refused({}, "safetensors has no complex128"));
  EXPECT_TRUE(refused({"--only", "a", "--only", "nothing*"}, "matches no name"));
  EXPECT_TRUE(refused({"--rename", "nothing=x"}, "matches no name"));
  EXPECT_TRUE(refused({"--rename", "a"}, "FROM=TO"));
  EXPECT_TRUE(refused({"--rename", "a=b"}, "both a and b"));
  EXPECT_TRUE(refused({"--rename", "a="}, "empty"));
  EXPECT_TRUE(refused({"--only", "a", "--rename", "a=__metadata__"}, "reserves"));
  EXPECT_TRUE(refused({"--dtype", "int8"}, "floating type"));
  for (const char* size : {"0", "-1GB", "5 parsecs", "GB", "nan", "99999999TB"}) {
    EXPECT_TRUE(refused({std::string("--max-shard-size=") + size}, "takes a size"));
  }
  EXPECT_TRUE(command({"export", "saved", "out.safetensors", "--max-shard-size", "1GB"}).is(2, {"single file"}));
  EXPECT_EQ(list_directory(scratch()), Words{"saved"});
}

TEST(Export, FillsShardsInOrderUpToTheLimit) {
  std::int64_t tokens = 1;
  save_weights("saved",
               {patterned("h.1", DType::int8, {600}), patterned("h.2", DType::int8, {424}),
                patterned("h.10", DType::int8, {5000}), patterned("h.11", DType::int8, {1})},
               {}, [&](State& state) { state.add("tokens", &tokens); });
  ASSERT_TRUE(command({"export", "saved", "out", "--max-shard-size", "1KiB"}).is(0, {"left out", "tokens"}));
  EXPECT_EQ(names_in("out/model-00001-of-00003.safetensors"), (Words{"h.1", "h.2"}));
  EXPECT_EQ(names_in("out/model-00002-of-00003.safetensors"), Words{"h.10"});
  const Outcome index{0, read_file(scratch() / "out/model.safetensors.index.json"), {}};
  EXPECT_EQ(index.json("/metadata/total_size"), "6025");
  EXPECT_EQ(index.json("/weight_map/h.11"), R"("model-00003-of-00003.safetensors")");
  ASSERT_TRUE(command({"export", "saved", "decimal", "--max-shard-size", "1kB"}).is(0));
  EXPECT_EQ(names_in("decimal/model-00001-of-00004.safetensors"), Words{"h.1"});
}

TEST(Export, ReplacesOnlyWithForceAndOnlyWeights) {
  save_weights("old", {vector_of<float>("a", {1}), vector_of<float>("b", {2})});
  save_weights("new", {vector_of<float>("c", {3})});
  fs::create_directory(scratch() / "out");
  for (const std::string out : {"out", "out/model.safetensors"}) {
    ASSERT_TRUE(command({"export", "old", out}).is(0));
    EXPECT_TRUE(command({"export", "new", out}).is(2, {"--force"}));
    EXPECT_EQ(names_in(out), (Words{"a", "b"}));
  }
  write_file(scratch() / "out/config.json", "{}");
  ASSERT_TRUE(command({"export", "out", "out", "--max-shard-size", "4", "--force"}).is(0));
  EXPECT_TRUE(load_weights("out") == load_weights("old"));
  ASSERT_TRUE(command({"export", "new", "out", "--force"}).is(0));
  EXPECT_EQ(names_in("out"), Words{"c"});
  EXPECT_EQ(list_directory(scratch() / "out"),
            (Words{"config.json", "model-00001-of-00001.safetensors", "model.safetensors.index.json"}));

  EXPECT_TRUE(command({"export", "new", "old", "--force"}).is(2, {"into a checkpoint"}));
  for (const char* verb : {"export", "import"}) EXPECT_TRUE(command({verb, "new", "old/a/b"}).is(2, {"into a check"}));
  EXPECT_TRUE(command({"export", "new", "old/state.h5", "--force"}).is(2, {"into a checkpoint"}));
  EXPECT_TRUE(command({"export", "new", "out/config.json", "--force"}).is(2, {"not a folder"}));
  EXPECT_TRUE(command({"verify", "old"}).is(0));
}

TEST(Import, ReplacesOnlyWithForceAndOnlyACheckpoint) {
  save_weights("saved", {vector_of<float>("old", {1})});
  fs::create_directory(scratch() / "model");
  write_file(scratch() / "model/model.safetensors", safetensors_file({{"new", "U8", {1}, "x"}}));
  EXPECT_TRUE(command({"import", "model", "saved"}).is(2, {"--force"}));
  EXPECT_EQ(names_in("saved"), Words{"old"});
  EXPECT_TRUE(command({"import", "model", "saved/state.h5", "--force"}).is(0));
  EXPECT_EQ(names_in("saved"), Words{"new"});
  EXPECT_TRUE(command({"import", "model", "model", "--force"}).is(2, {"never replaced"}));
}

TEST(Import, OfACheckpointKeepsAnnotationsAndOriginalDtypes) {
  const std::vector<float> w = {1, 2};
  const Tensor tensor = Tensor::sharded(w, {2}, {}).stored_as(DType::bfloat16);
  save_weights("noted", {}, {}, [&](State& state) { state.add("w", tensor.annotated("unit", "m")); });
  save_weights("bare", {}, {}, [&](State& state) { state.add("w", tensor); });
  ASSERT_TRUE(command({"import", "noted", "copy"}).is(0));
  EXPECT_EQ(command({"show", "copy", "--json"}).json("/tensors"),
            command({"show", "noted", "--json"}).json("/tensors"));
  EXPECT_EQ(command({"diff", "copy", "bare", "--json"}).json("/differences"),
            R"([{"a":{"unit":"m"},"b":{},"kind":"annotations","name":"w"}])");
}

TEST(Import, ReadsPlainHdf5ThatOnlyHdf5CanDecode) {
  namespace h5 = internal::hdf5;
  const std::vector<int> numbers = {1, 2, 3, 4, 5, 6};
  {
    const h5::Scope scope("plain.h5", ErrorCode::io);
    const h5::Handle file(H5Fcreate((scratch() / "plain.h5").c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT));
    const h5::Handle space = h5::dataspace(scope, {2, 3});
    const h5::Handle set(H5Dcreate2(*file, "w", H5T_STD_I32BE, *space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    scope.check(H5Dwrite(*set, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, numbers.data()), "write");
    const h5::Handle text(H5Dcreate2(*file, "text", H5T_C_S1, *space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  }
  EXPECT_EQ(command({"import", "plain.h5", "saved", "--json"}).json("/left_out"), R"(["text"])");
  EXPECT_TRUE(load_weights("saved") == (std::vector<Weights>{{"w", DType::int32, {2, 3}, bytes_of(numbers)}}));
}

TEST(Convert, AFailureLeavesWhatWasThere) {
  save_weights("broken", {patterned("w", DType::int8, {100'000})});
  ASSERT_TRUE(command({"export", "broken", "out"}).is(0));
  ASSERT_TRUE(command({"import", "out", "saved"}).is(0));
  const std::vector<Weights> before = load_weights("out");
  const Launch small_disk = {.prefix = {"sh", "-c", R"(ulimit -f 8 && exec "$0" "$@")"}};
  EXPECT_TRUE(command({"export", "broken", "out", "--force"}, small_disk).is(2, {"too large"}));
  damage_tensor("broken", "w", 99'999);
  EXPECT_TRUE(command({"export", "broken", "out", "--force"}).is(1, {"damaged"}));
  EXPECT_TRUE(command({"import", "broken", "saved", "--force"}).is(1, {"damaged"}));
  EXPECT_TRUE(load_weights("out") == before);
  EXPECT_TRUE(load_weights("saved") == before);
  EXPECT_EQ(list_directory(scratch()), (Words{"broken", "out", "saved"}));
  EXPECT_EQ(list_directory(scratch() / "out").size(), 2U);
}

TEST(Convert, AnInterruptLeavesNothingBehind) {
  write_sparse_safetensors("in.safetensors", std::int64_t{1} << 30);
  for (const std::string verb : {"import", "export"}) {
    const Process process({verb, "in.safetensors", "out"}, {});
    const auto patience = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (list_directory(scratch()).size() == 1 && std::chrono::steady_clock::now() < patience) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    ::kill(process.id(), SIGTERM);
    EXPECT_TRUE(process.wait().is(-SIGTERM, {"interrupted"}));
    EXPECT_EQ(list_directory(scratch()), Words{"in.safetensors"});
  }
}

TEST(Convert, ATensorLargerThanTheMemoryLimitStreams) {
  constexpr std::int64_t limit = std::int64_t{300} << 20;
  write_sparse_safetensors("in.safetensors", limit + 4);
  for (const Words& words :
       {Words{"import", "in.safetensors", "saved"}, Words{"verify", "saved"}, Words{"show", "saved", "--stats"},
        Words{"diff", "saved", "in.safetensors"}, Words{"export", "saved", "out.safetensors", "--dtype", "bf16"}}) {
    const Outcome outcome = command(words);
    EXPECT_TRUE(outcome.is(0));
    EXPECT_LT(outcome.peak_memory_bytes, limit) << words[0];
  }
}

}  // namespace
}  // namespace meshckpt::test
