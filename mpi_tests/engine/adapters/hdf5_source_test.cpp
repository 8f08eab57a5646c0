#include <algorithm>

#include "engine/adapters/plain_file.hpp"
#include "storage/hdf5/dataset.hpp"

namespace meshckpt::test {
namespace {

TEST(PlainHdf5, EveryLayoutRestoresAndAdapts) {
  const Grid grid = Grid::counting({37, 5, 11});
  const auto path = plain_file([&](const PlainFile& file) {
    file.write("layer/contiguous", grid);
    file.write("layer/big_endian", grid, H5P_DEFAULT, H5T_STD_I32BE);
    file.write("layer/chunked", grid, *chunked({8, 2, 4}));
    const Handle compressed = chunked({5, 5, 3});
    H5Pset_shuffle(*compressed);
    H5Pset_deflate(*compressed, 4);
    H5Pset_fletcher32(*compressed);
    file.write("layer/compressed", grid, *compressed, H5T_STD_I32BE);
    const Handle compact(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_layout(*compact, H5D_COMPACT);
    file.write("layer/compact", grid, *compact);
    H5Lcreate_soft("/layer/chunked", *file.file, "layer/soft", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_hard(*file.file, "layer/contiguous", *file.file, "layer/hard", H5P_DEFAULT, H5P_DEFAULT);
    file.write("scalar", Grid::counting({}, 7), H5P_DEFAULT, H5T_STD_I32BE);
    file.create("empty", H5T_STD_I32LE, {0, 8});
    const Handle filled(H5Pcreate(H5P_DATASET_CREATE));
    const int three = 3;
    H5Pset_fill_value(*filled, H5T_NATIVE_INT, &three);
    file.create("never_written", H5T_STD_I32LE, {2}, *filled);
  });
  Model plain{{"scalar", {{}, {7}}}, {"empty", {{0, 8}}}, {"never_written", {{2}, {3, 3}}}};
  Model adapted = plain;
  for (const std::string name : {"contiguous", "big_endian", "chunked", "compressed", "compact", "soft", "hard"}) {
    plain["layer/" + name] = grid;
    adapted["layer/" + name] = grid.transposed({2, 1, 0});
  }
  EXPECT_TRUE(restores_as(path, {}, plain));
  EXPECT_TRUE(restores_as(path, {.adapters = {adapters::transpose("layer/*")}}, adapted));
}

TEST(PlainHdf5, DtypesSurviveEitherByteOrder) {
  std::map<std::string, Shard> shards;
  State state(line_mesh());
  for (const DType dtype : all_dtypes()) {
    const std::string name(to_string(dtype));
    if (name.starts_with("float8")) continue;
    state.add(name, shards.try_emplace(name, line_mesh(), dtype, Shape{9}, "x").first->second.tensor());
  }
  for (const H5T_order_t order : {H5T_ORDER_LE, H5T_ORDER_BE}) {
    const auto path = plain_file([&](const PlainFile& file) {
      for (auto& [name, shard] : shards) {
        const DType dtype = shard.tensor().dtype();
        const Handle type = hdf5::stored_type(file.scope, dtype);
        if (dtype != DType::boolean) H5Tset_order(*type, order);
        H5Dwrite(*file.create(name, *type, {9}), *hdf5::stored_type(file.scope, dtype), H5S_ALL, H5S_ALL, H5P_DEFAULT,
                 pattern(dtype, {9}, Box::whole({9})).data());
      }
    });
    for (auto& entry : shards) entry.second.poison();
    restore(path, state);
    for (const auto& [name, shard] : shards) EXPECT_TRUE(shard.holds_pattern()) << name;
  }
}

TEST(PlainHdf5, KerasBfloat16AndTheRootsAttributesAreRead) {
  const Reader reader(plain_file([](const PlainFile& file) {
    const Handle opaque(H5Tcreate(H5T_OPAQUE, 2));
    file.label(*file.create("vars/0", *opaque, {3}), "dtype", "bfloat16");
    file.label(*file.file, "keras_version", "3");
  }));
  EXPECT_EQ(reader.tensor("vars/0").dtype, DType::bfloat16);
  EXPECT_EQ(reader.metadata().attributes, (Attributes{{"keras_version", "3"}}));
}

TEST(PlainHdf5, MatlabsComplexNumbersAreRead) {
  const Shape shape{5, 3};
  std::map<std::string, Shard> shards;
  State state(line_mesh());
  for (const DType dtype : {DType::complex64, DType::complex128}) {
    for (const std::string form : {"_plain", "_compressed", "_big_endian"}) {
      const std::string name = std::string(to_string(dtype)) + form;
      state.add(name, shards.try_emplace(name, line_mesh(), dtype, shape, "x").first->second.tensor());
    }
  }
  const auto path = plain_file([&](const PlainFile& file) {
    const Handle compressed = chunked({2, 2});
    H5Pset_deflate(*compressed, 3);
    for (auto& [name, shard] : shards) {
      const DType dtype = shard.tensor().dtype();
      const hid_t part = dtype == DType::complex64 ? H5T_IEEE_F32LE : H5T_IEEE_F64LE;
      const Handle in_memory = hdf5::complex_type(file.scope, part, "real", "imag");
      const Handle type(H5Tcopy(*in_memory));
      if (name.ends_with("big_endian")) H5Tset_order(*type, H5T_ORDER_BE);
      H5Dwrite(*file.create(name, *type, shape, name.ends_with("compressed") ? *compressed : H5P_DEFAULT), *in_memory,
               H5S_ALL, H5S_ALL, H5P_DEFAULT, pattern(dtype, shape, Box::whole(shape)).data());
    }
    file.create("integers", *hdf5::complex_type(file.scope, H5T_STD_I32LE, "real", "imag"), {2});
    file.create("swapped", *hdf5::complex_type(file.scope, H5T_IEEE_F32LE, "imag", "real"), {2});
  });
  for (auto& entry : shards) entry.second.poison();
  EXPECT_EQ(restore(path, state).ignored, (std::vector<std::string>{"integers", "swapped"}));
  for (const auto& [name, shard] : shards) EXPECT_TRUE(shard.holds_pattern()) << name;

  // A program from when they were skipped does not have them in its state.
  State without_most(line_mesh());
  without_most.add("complex64_plain", shards.at("complex64_plain").tensor());
  EXPECT_EQ(restore(path, without_most).ignored.size(), 7);
}

TEST(PlainHdf5, AnOlderMatFileIsNamed) {
  on_rank_zero([] { write_file(scratch() / "old.mat", "MATLAB 5.0 MAT-file, Platform: GLNXA64"); });
  EXPECT_TRUE(is_refused(scratch() / "old.mat", {}, {}, ErrorCode::invalid_argument, {"-v7.3"}));
}

TEST(PlainHdf5, DataFollowsAUserBlock) {
  const Model model{{"w", Grid::counting({6})}};
  on_rank_zero([&] {
    const Handle creation(H5Pcreate(H5P_FILE_CREATE));
    H5Pset_userblock(*creation, 512);
    PlainFile(scratch() / "plain.h5", *creation).write("w", model.at("w"));
  });
  EXPECT_TRUE(restores_as(scratch() / "plain.h5", {}, model));
}

TEST(PlainHdf5, WhatIsNoTensorOrLiesOutsideTheFileIsSkippedAndListed) {
  const Grid grid = Grid::counting({4});
  const auto outside = plain_file([&](const PlainFile& file) { file.write("group/secret", grid); }, "outside.h5");
  const auto path = plain_file([&](const PlainFile& file) {
    file.write("w", grid);
    const Handle text(H5Tcopy(H5T_C_S1));
    H5Tset_size(*text, H5T_VARIABLE);
    file.create("text", *text, {2});
    const Handle record(H5Tcreate(H5T_COMPOUND, 8));
    H5Tinsert(*record, "id", 0, H5T_STD_I64LE);
    file.create("record", *record, {2});
    const Handle raw(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_external(*raw, outside.c_str(), 0, 16);
    file.create("external_storage", H5T_STD_I32LE, {4}, *raw);
    const Handle mapped(H5Pcreate(H5P_DATASET_CREATE));
    const Handle space = hdf5::dataspace(file.scope, {4});
    H5Pset_virtual(*mapped, *space, outside.c_str(), "group/secret", *space);
    file.create("virtual", H5T_STD_I32LE, {4}, *mapped);
    H5Lcreate_external(outside.c_str(), "group", *file.file, "external", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_soft("/external/secret", *file.file, "soft_to_outside", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_soft("/dangling", *file.file, "dangling", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_hard(*file.file, "/", *file.file, "loop", H5P_DEFAULT, H5P_DEFAULT);
  });
  const std::vector<std::string> skipped{"dangling",        "external", "external_storage", "loop", "record",
                                         "soft_to_outside", "text",     "virtual"};
  EXPECT_EQ(Reader(path).skipped(), skipped);
  LocalModel local({{"w", grid}});
  EXPECT_EQ(restore(path, local.poison().state()).ignored, skipped);
  EXPECT_TRUE(local.is_right());
  EXPECT_TRUE(is_refused(path, {}, {{"w", grid}, {"text", grid}}, ErrorCode::mismatch, {"text", "not a tensor"}));
}

/// One chunk of four int32, stored as `bytes` behind `filter`.
std::filesystem::path file_with_raw_chunk(H5Z_filter_t filter, const std::vector<unsigned char>& bytes) {
  return plain_file([&](const PlainFile& file) {
    H5Zunregister(filter);  // an earlier read may have added it, as a decoder only
    const hsize_t origin = 0;
    file.scope.check(H5Dwrite_chunk(*file.create("w", H5T_STD_I32LE, {4}, *chunked({4}, filter)), H5P_DEFAULT, 0,
                                    &origin, bytes.size(), bytes.data()),
                     "write a chunk");
  });
}

TEST(PlainHdf5, LzfIsDecodedAndDamageIsCorrupt) {
  const Model model{{"w", {{4}, {9, 9, 9, 9}}}};
  // Four literal bytes, then twelve from four back.
  EXPECT_TRUE(restores_as(file_with_raw_chunk(hdf5::lzf_filter_id, {3, 9, 0, 0, 0, 0xE0, 3, 3}), {}, model));
  for (const std::vector<unsigned char>& damaged :
       {std::vector<unsigned char>{3, 9, 0, 0, 0, 0xE0, 3, 4}, {3, 9, 0, 0, 0, 0xE0}, {7, 9, 0}, {3, 9, 0, 0, 0}}) {
    const auto path = file_with_raw_chunk(hdf5::lzf_filter_id, damaged);
    EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { restore(path, LocalModel(model).state()); }, {"w"}));
  }
}

TEST(PlainHdf5, AMissingFilterIsNamed) {
  const auto path = file_with_raw_chunk(300, {1, 2, 3});
  EXPECT_TRUE(fails_everywhere(ErrorCode::unsupported,
                               [&] {
                                 restore(path, LocalModel({{"w", Grid::counting({4})}}).state());
                               },
                               {"filter 300", "HDF5_PLUGIN_PATH"}));
}

TEST(PlainHdf5, AFileThatIsCutOffIsCorrupt) {
  const Model model{{"w", Grid::counting({4096})}};
  const auto path = plain_file([&](const PlainFile& file) { file.write("w", model.at("w")); });
  on_rank_zero([&] { std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1); });
  EXPECT_TRUE(is_refused(path, {}, model, ErrorCode::corrupt, {"plain.h5"}));
}

int chunks_decoded = 0;

/// A test double for a compressor: it changes nothing, and counts the chunks that are read.
std::size_t count_decoding(unsigned flags, std::size_t, const unsigned*, std::size_t bytes, std::size_t*, void**) {
  if ((flags & H5Z_FLAG_REVERSE) != 0) ++chunks_decoded;
  return bytes;
}

TEST(PlainHdf5, ChunksThatSpanManyBlocksAreDecodedOnce) {
  const H5Z_class2_t counter{H5Z_CLASS_T_VERS, 301, 1, 1, "counter", nullptr, nullptr, count_decoding};
  H5Zregister(&counter);
  const Shape shape{3000, 3000};  // 9 MB, and each band of 30 chunks spans three blocks
  const Bytes stored = pattern(DType::uint8, shape, Box::whole(shape));
  const Reader reader(plain_file([&](const PlainFile& file) {
    H5Dwrite(*file.create("w", H5T_STD_U8LE, shape, *chunked({1000, 100}, 301)), H5T_STD_U8LE, H5S_ALL, H5S_ALL,
             H5P_DEFAULT, stored.data());
  }));
  chunks_decoded = 0;
  Bytes read(stored.size());
  for (std::int64_t row = 0; row < 3000; row += 500) {
    reader.read("w", {{row, 0}, {500, 3000}}, std::span(read).subspan(row * 3000, 1500000));
  }
  EXPECT_TRUE(same_bits(read, stored));
  EXPECT_EQ(chunks_decoded, 90);
}

}  // namespace
}  // namespace meshckpt::test
