#include <thread>

#include "engine/engine_test.hpp"
#include "storage/sources/read_inventory.hpp"
#include "storage/sources/safetensors_bytes.hpp"

namespace meshckpt::test {
namespace {

class Verifying : public EngineTest {
 protected:
  /// Enough for several threads on every rank.
  static constexpr std::int64_t large_bytes = std::int64_t{36} << 20;

  void save_large() {
    Shard large(mesh, DType::uint8, {large_bytes}, "x");
    save(path, state_of(large.tensor(), "large"), {.writer = Writer::direct});
  }

  void flip_in_tensor(const std::string& name, const Shape& bytes) {
    on_rank_zero([&] {
      const internal::Inventory inventory = read_inventory(path, internal::Detail::listing);
      const internal::StoredTensor& tensor = inventory.tensors[inventory.find_tensor(name).value()];
      for (const std::int64_t byte : bytes) flip_bit(inventory.files[tensor.file].path, tensor.offset.value() + byte);
    });
  }

  [[nodiscard]] std::vector<VerifyReport> together_and_alone() const { return {verify(mesh, path), verify(path)}; }
};

TEST_F(Verifying, FindsASoundCheckpointOkWhetherSharedOrAlone) {
  Shard source = weights();
  save(path, state_of(source.tensor()));
  for (const VerifyReport& report : together_and_alone()) {
    EXPECT_TRUE(report.ok());
    EXPECT_EQ(report.kind, "checkpoint");
    EXPECT_EQ(report.tensors, 1);
    EXPECT_EQ(report.file_bytes, file_size(path / "state.h5"));
  }
}

TEST_F(Verifying, CountsTheBadBlocksOfAllRanksAndThreadsAndNamesTheFirst) {
  save_large();
  flip_in_tensor("large", {5 << 20, 11 << 20, 30 << 20, large_bytes - 1});
  const VerifyReport report = verify(mesh, path);
  ASSERT_EQ(report.damaged.size(), 1U);
  const Damage& damage = report.damaged.front();
  EXPECT_EQ(std::tie(damage.kind, damage.name, damage.code, damage.faults),
            std::tuple("tensor", "large", ErrorCode::corrupt, 4));
  EXPECT_TRUE(damage.cause.starts_with("block 5 is damaged")) << damage.cause;
}

TEST_F(Verifying, TellsEachRankOfItsShareOnTheCallersThread) {
  save_large();
  std::vector<Progress> told;
  const std::thread::id caller = std::this_thread::get_id();
  EXPECT_TRUE(verify(mesh, path,
                     {.progress =
                          [&](const Progress& progress) {
                            EXPECT_EQ(std::this_thread::get_id(), caller);
                            told.push_back(progress);
                          }})
                  .ok());
  EXPECT_TRUE(std::ranges::is_sorted(told, {}, &Progress::bytes_done));
  EXPECT_EQ(told.front().bytes_done, 0);
  EXPECT_EQ(told.back().bytes_done, told.back().bytes_total);
  EXPECT_EQ(sum_over_ranks(told.back().bytes_total), large_bytes);

  const VerifyOptions giving_up{.progress = [](const Progress& progress) {
    if (rank() == 0 && progress.bytes_done > 0) throw std::runtime_error("enough");
  }};
  EXPECT_TRUE(fails_everywhere(ErrorCode::callback, [&] { (void)verify(mesh, path, giving_up); }, {"enough"}));
  if (rank() == 0) {
    EXPECT_TRUE(fails(ErrorCode::callback, [&] { (void)verify(path, giving_up); }, {"enough"}));
  }
}

TEST_F(Verifying, ReportsAStepWithoutItsMainFileAsDamaged) {
  path = scratch() / "step_00000007";
  on_rank_zero([&] { std::filesystem::create_directory(path); });
  const VerifyReport report = verify(mesh, path);
  EXPECT_EQ(report.kind, "");
  ASSERT_EQ(report.damaged.size(), 1U);
  EXPECT_EQ(report.damaged.front().kind, "file");
}

TEST_F(Verifying, NamesTheKindOfASourceWithoutChecksums) {
  on_rank_zero([&] { write_file(path, safetensors_file({{"w", "U8", {3}, "abc"}})); });
  for (const VerifyReport& report : together_and_alone()) {
    EXPECT_TRUE(report.ok());
    EXPECT_EQ(report.kind, "safetensors");
  }
}

TEST_F(Verifying, ThrowsOnAllRanksForWhatIsNoDamage) {
  EXPECT_TRUE(fails_everywhere(ErrorCode::not_found, [&] { (void)verify(mesh, path); }, {"cannot verify"}));
  Shard source = weights();
  save(scratch() / "run/step_00000001", state_of(source.tensor()));
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::not_found, [&] { (void)verify(mesh, scratch() / "run"); }, {"step_00000001"}));
  if (ranks() == 1) return;
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { (void)verify(mesh, path / std::to_string(rank())); },
                               {"disagree"}));
}

}  // namespace
}  // namespace meshckpt::test
