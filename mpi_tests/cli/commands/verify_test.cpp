#include "meshckpt/verify.hpp"
#include "cli/command.hpp"
#include "storage/hdf5/hdf5.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::test {
namespace {

TEST(Verify, NamesEachDamagedEntry) {
  std::string note = "a value";
  TextSavable rng("a generator");
  save_weights("saved",
               {patterned("a", DType::float32, {3000, 1000}), patterned("b", DType::int8, {5}),
                patterned("c", DType::bfloat16, {70'000}), patterned("empty", DType::complex64, {0, 8})},
               {.storage = {.block_bytes = 4096, .part_files = 2}}, [&](State& state) {
                 state.add("note", &note);
                 state.add_per_rank("rng", rng);
               });
  EXPECT_TRUE(command({"verify", "saved"}).is(0, {"saved: ok (4 tensors"}));

  for (const std::int64_t byte : {0, 4096, 11'999'999}) damage_tensor("saved", "a", byte);
  damage_tensor("saved", "b", 4);
  for (const internal::StoredBlob& blob : read_inventory(scratch() / "saved", internal::Detail::summary).blobs) {
    flip_bit(scratch() / "saved/state.h5", blob.offset);
  }
  const Outcome found = command({"verify", "saved", "--json"});
  EXPECT_TRUE(found.is(1));
  EXPECT_EQ(found.json("/ok"), "false");
  Words names;
  for (const char* at : {"0", "1", "2", "3"}) names.push_back(found.json(std::string("/damaged/") + at + "/name"));
  EXPECT_EQ(names, (Words{R"("rng")", R"("a")", R"("b")", R"("note")"}));
  EXPECT_EQ(found.json("/damaged/1/faults"), "3");
  EXPECT_EQ(found.out.find(R"("name":"c")"), std::string::npos);

  const Outcome shared = command_on_three_ranks({"verify", "saved", "--json"});
  EXPECT_TRUE(shared.is(1));
  EXPECT_EQ(shared.out, found.out);
}

TEST(Verify, NoticesAFlipOfAnyByteOfAnyFile) {
  std::string note = "a value";
  std::vector<Weights> tensors = {patterned("big", DType::float32, {1025})};
  for (int i = 0; i < 10; ++i) tensors.push_back(patterned("t/" + std::to_string(i), DType::float8_e5m2, {3}));
  save_weights("saved", tensors, {.storage = {.block_bytes = 1024, .part_files = 2}},
               [&](State& state) { state.add("note", &note); });
  const auto is_sound = [] { return verify(scratch() / "saved").ok(); };
  ASSERT_TRUE(is_sound());
  for (const std::string& name : list_directory(scratch() / "saved")) {
    const std::filesystem::path file = scratch() / "saved" / name;
    // Every field of the header, then a sample that is dense enough to meet each structure and each gap.
    for (std::int64_t byte = 0; std::cmp_less(byte, file_size(file)); byte += byte / 256 == 8 ? 3 : 23) {
      flip_bit(file, byte);
      EXPECT_FALSE(is_sound()) << name << " at " << byte;
      flip_bit(file, byte);
    }
  }
}

TEST(Verify, Hdf5ItselfStaysSilentAboutDamage) {
  save_weights("saved", {});
  for (const std::int64_t byte : {0, 20, 60}) {
    flip_bit(scratch() / "saved/state.h5", byte);
    const Outcome found = command({"verify", "saved"});
    EXPECT_TRUE(found.is(1, {"damaged file"}));
    EXPECT_EQ(found.err, "");
    flip_bit(scratch() / "saved/state.h5", byte);
  }
}

TEST(Verify, NamesATensorThatOtherReadersWouldNotFind) {
  save_weights("saved", {patterned("a", DType::int8, {4}), patterned("b", DType::int8, {4})});
  {
    const internal::hdf5::Scope scope("state.h5", ErrorCode::io);
    const internal::hdf5::Handle file(H5Fopen((scratch() / "saved/state.h5").c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
    scope.check(H5Lmove(*file, "/state/a", *file, "/state/c", H5P_DEFAULT, H5P_DEFAULT), "rename");
    scope.check(H5Lmove(*file, "/state/b", *file, "/state/a", H5P_DEFAULT, H5P_DEFAULT), "rename");
  }
  EXPECT_TRUE(command({"verify", "saved"}).is(1, {"tensor a: HDF5's metadata gives it another place", "tensor b:"}));
}

TEST(Verify, AFileThatIsCutLongOrMissingIsDamage) {
  save_weights("saved", {patterned("a", DType::int8, {100'000}), patterned("b", DType::int8, {100'000})},
               {.storage = {.part_files = 3}});
  for (const std::string& name : list_directory(scratch() / "saved")) {
    const std::filesystem::path file = scratch() / "saved" / name;
    const std::string whole = read_file(file);
    for (const std::string& content : {whole.substr(0, whole.size() - 1), whole + "x", std::string()}) {
      write_file(file, content);
      EXPECT_TRUE(command({"verify", "saved"}).is(1, {"damaged file", name})) << content.size();
    }
    std::filesystem::remove(file);
    EXPECT_TRUE(command({"verify", "saved"}).is(1, {name, "missing"}));
    write_file(file, whole);
  }
  EXPECT_TRUE(command({"verify", "saved"}).is(0));
}

TEST(Verify, NeverPassesOverADamagedNewestStep) {
  save_weights("run/step_00000001", {});
  save_weights("run/step_00000002", {});
  write_file(scratch() / "run/step_00000002/state.h5", "lost");
  EXPECT_TRUE(command({"verify", "run"}).is(1, {"step_00000002"}));
  EXPECT_TRUE(command({"verify", "run/step_00000002/state.h5"}).is(1, {"step_00000002"}));
  std::filesystem::remove(scratch() / "run/step_00000002/state.h5");
  EXPECT_TRUE(command({"verify", "run"}).is(1, {"step_00000002", "missing"}));
}

TEST(Verify, SaysThatSafetensorsHasNoChecksums) {
  const std::string whole = safetensors_file({{"w", "U8", {3}, "abc"}});
  write_file(scratch() / "w.safetensors", whole);
  EXPECT_TRUE(command({"verify", "w.safetensors"}).is(0, {"no checksums"}));
  write_file(scratch() / "w.safetensors", whole.substr(0, whole.size() - 1));
  EXPECT_TRUE(command({"verify", "w.safetensors"}).is(1, {"cut-off download"}));
}

}  // namespace
}  // namespace meshckpt::test
