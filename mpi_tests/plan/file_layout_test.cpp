#include "plan/file_layout.hpp"

#include "base/numbers.hpp"
#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

using namespace internal;

FileLayout lay_out_for_one_crew(const Catalog& catalog, int job_ranks, const StorageOptions& options, Plan& plan) {
  return lay_out_files(catalog, job_ranks, options, plan,
                       [&](const RankSet&, std::int64_t) { return Spread{.files = options.part_files}; });
}

CatalogTensor held_by(RankSet holders, std::int64_t elements, DType dtype = DType::uint8) {
  CatalogTensor tensor;
  tensor.dtype = tensor.stored_dtype = dtype;
  tensor.shape = {elements};
  tensor.holders = std::move(holders);
  return tensor;
}

std::vector<std::uint32_t> files_of(const Catalog& catalog, int job_ranks, const StorageOptions& options = {}) {
  Plan plan;
  std::vector<std::uint32_t> files;
  for (const auto& place : lay_out_for_one_crew(catalog, job_ranks, options, plan).places) files.push_back(place.file);
  return files;
}

TEST(FileLayout, StagesGetTheirOwnFilesEvenBesideATensorThatAllHold) {
  const Catalog catalog = {held_by({0, 2}, mib), held_by({2, 4}, mib), held_by({0, 4}, 2 * mib), held_by({0, 2}, 8)};
  EXPECT_EQ(files_of(catalog, 4), (std::vector<std::uint32_t>{1, 2, 0, 1}));
}

TEST(FileLayout, AZeroShardStaysWithItsStage) {
  const Catalog catalog = {held_by({0, 4}, 100 * mib), held_by({4, 8}, 100 * mib), held_by({1, 3}, mib),
                           held_by({7, 8}, mib)};
  EXPECT_EQ(files_of(catalog, 8), (std::vector<std::uint32_t>{0, 1, 0, 1}));
}

TEST(FileLayout, NoFileGrowsPast512GiBUnlessOneTensorDoes) {
  constexpr std::int64_t gib = 1024 * mib;
  Catalog catalog(40, held_by({0, 4}, 50 * gib));
  catalog[17] = held_by({0, 4}, 600 * gib);
  for (const int part_files : {1, 2}) {
    Plan plan;
    const FileLayout layout = lay_out_for_one_crew(catalog, 4, {.part_files = part_files}, plan);
    EXPECT_LE(layout.files.size(), 7U);
    for (std::uint32_t file = 0; file < layout.files.size(); ++file) {
      const bool has_the_giant = layout.places[17].file == file;
      EXPECT_LE(layout.files[file].data_end, has_the_giant ? 601 * gib : 500 * gib);
    }
  }
}

TEST(FileLayout, TheNumberOfFilesDoesNotGrowWithTheJob) {
  Catalog catalog;
  for (int holder = 0; holder < 1000; ++holder) catalog.push_back(held_by({holder, holder + 1}, mib));
  Plan plan;
  EXPECT_EQ(lay_out_for_one_crew(catalog, 1000, {}, plan).files.size(), 257U);
}

TEST(FileLayout, PartFilesShareTheBytesAndFrozenTensorsComeLast) {
  Catalog catalog(7, held_by({0, 2}, mib));
  catalog.front().frozen = true;
  EXPECT_EQ(files_of(catalog, 2, {.part_files = 3}), (std::vector<std::uint32_t>{3, 0, 0, 1, 1, 2, 2}));
}

TEST(FileLayout, UnitsStartOnTheAlignmentAndRunsHaveNoGaps) {
  const Catalog catalog = {held_by({0, 1}, 3), held_by({0, 1}, 5, DType::float64), held_by({0, 1}, mib + 1),
                           held_by({0, 1}, 0), held_by({0, 1}, 64 * kib)};
  Plan plan;
  const FileLayout layout = lay_out_for_one_crew(catalog, 1, {.alignment = mib}, plan);
  std::vector<std::int64_t> offsets;
  std::vector<std::int64_t> first_blocks;
  for (const auto& place : layout.places) {
    offsets.push_back(place.offset);
    first_blocks.push_back(place.first_block);
  }
  EXPECT_EQ(offsets, (std::vector<std::int64_t>{mib + 40, mib, 2 * mib, 0, 4 * mib}));
  EXPECT_EQ(first_blocks, (std::vector<std::int64_t>{0, 1, 2, 4, 4}));
  EXPECT_EQ(layout.files.front().data_end, 5 * mib);
}

}  // namespace
}  // namespace meshckpt::test
