// These can fail only where the ranks' hosts have caches of their own, as under scripts/test cluster.

#include "engine_test.hpp"
#include "storage/sources/safetensors_bytes.hpp"

namespace meshckpt::test {
namespace {

using Hosts = WriterTest;
MESHCKPT_WITH_BOTH_WRITERS(Hosts);

TEST_P(Hosts, ThatHaveWrittenACheckpointReadItRightWithoutMeshckpt) {
  const Shape shape = {48, 512};
  Shard replicated(mesh, DType::float32, shape, "-");
  TextSavable generator("so that every host writes to the file");
  save(path, state_of(replicated.tensor()).add_per_rank("generator", generator), {.writer = GetParam()});
  const Bytes expected = pattern(DType::float32, shape, Box::whole(shape));
  const std::string_view tensor(reinterpret_cast<const char*>(expected.data()), expected.size());
  EXPECT_NE(read_file(path / "state.h5").find(tensor), std::string::npos);
}

TEST_P(Hosts, AllReadTheNewCheckpointStraightAfterAnOverwrite) {
  for (std::int64_t version = 1; version <= 4; ++version) {
    SCOPED_TRACE(version);
    Shard shard = weights("x", version);
    SaveOptions replacing = options(true);
    replacing.step = version;
    replacing.storage.part_files = 2;
    save(path, state_of(shard.tensor()).add("w2", shard.tensor()), replacing);
    // Whichever comes first meets the stale name: a rank that rank 0 has told, or one that looks for itself.
    if (version % 2 == 0) {
      EXPECT_TRUE(holds_weights(path, version));
    }
    EXPECT_EQ(Reader(path).metadata().step, version);
    EXPECT_TRUE(holds_weights(path, version));
  }
}

TEST_P(Hosts, ReadWhatAnotherHostHasJustReplaced) {
  const Mesh alone(MPI_COMM_SELF, {{"x", 1}});
  for (std::uint64_t version = 1; version <= 3; ++version) {
    Shard whole(alone, DType::float32, {300, 256}, "-", version);
    if (is_last_rank()) save(path, State(alone).add("w", whole.tensor()), options(true));
    barrier();
    EXPECT_TRUE(holds_weights(path, version)) << version;
    barrier();
  }
}

TEST_F(EngineTest, AllHostsReadNewWeightsThatHaveNoChecksums) {
  const std::filesystem::path file = scratch() / "model" / "model.safetensors";
  for (std::int32_t version = 1; version <= 2; ++version) {
    const std::vector<std::int32_t> expected(1000, version);
    on_rank_zero([&] {
      std::filesystem::create_directory(scratch() / "new");
      write_file(scratch() / "new" / file.filename(), safetensors_file({{"w", "I32", {1000}, bytes_of(expected)}}));
      if (version > 1) std::filesystem::rename(file.parent_path(), scratch() / "old");
      std::filesystem::rename(scratch() / "new", file.parent_path());
    });
    std::vector<std::int32_t> restored(1000);
    restore(file, state_of(Tensor::sharded(restored, {1000}, {})), {.readers = Readers::every_group});
    EXPECT_EQ(restored, expected);
  }
}

}  // namespace
}  // namespace meshckpt::test
