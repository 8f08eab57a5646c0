#include <algorithm>

#include "engine_test.hpp"

namespace meshckpt::test {
namespace {

/// A tensor that two groups each hold in columns, or with an odd number of ranks, that every rank holds whole.
class Traffic : public EngineTest {
 protected:
  static constexpr std::int64_t tensor_bytes = std::int64_t{1024} * 1024;

  /// Collective. The bytes that each rank read.
  Shape restore_with(Readers readers, const std::string& axis) {
    save(path, state, {.storage = small_blocks()});
    shard.poison();
    RestoreOptions options;
    options.readers = readers;
    options.replica_axis = axis;
    const RestoreReport report = restore(path, state, options);
    EXPECT_TRUE(shard.holds_pattern());
    EXPECT_EQ(report.bytes, tensor_bytes);
    return gather_numbers(report.storage_bytes);
  }

  /// The bytes of each replica group.
  [[nodiscard]] Shape by_group(const Shape& by_rank) const {
    Shape sums(grid.axis_size("data"));
    for (int other = 0; other < ranks(); ++other) sums[grid.coordinates(other)[0]] += by_rank[other];
    return sums;
  }

  Mesh grid{MPI_COMM_WORLD, {{"data", -1}, {"model", ranks() % 2 == 0 ? 2 : 1}}};
  Shard shard{grid, DType::float32, {512, 512}, "-, model"};
  State state = State(grid).add("w", shard.tensor());
};

TEST_F(Traffic, ASaveWritesEachByteOnceAndEveryRankHelps) {
  const SaveReport report = save(path, state, {.storage = small_blocks()});
  EXPECT_EQ(report.bytes, tensor_bytes);
  EXPECT_EQ(sum_over_ranks(report.storage_bytes), tensor_bytes);
  EXPECT_GT(report.storage_bytes, tensor_bytes / ranks() * 3 / 4);
}

TEST_F(Traffic, BlocksThatARankHoldsWholeAreNotSent) {
  Shard row_shard(mesh, DType::float32, {12, 4096}, "x");
  EXPECT_EQ(save(path, state_of(row_shard.tensor()), {.storage = small_blocks()}).sent_bytes, 0);
  EXPECT_EQ(restore(path, state_of(row_shard.tensor())).sent_bytes, 0);
}

TEST_F(Traffic, ARestoreReadsEachBlockOnceAcrossTheJob) {
  const Shape read = restore_with(Readers::shared, "");
  EXPECT_EQ(std::accumulate(read.begin(), read.end(), std::int64_t{0}), tensor_bytes);
}

TEST_F(Traffic, OnlyTheFirstGroupReadsIfAsked) {
  Shape expected(grid.axis_size("data"));
  expected[0] = tensor_bytes;
  EXPECT_EQ(by_group(restore_with(Readers::first_group, "data")), expected);
}

TEST_F(Traffic, EveryGroupAlongAnAxisReadsForItselfIfAsked) {
  EXPECT_EQ(by_group(restore_with(Readers::every_group, "data")), Shape(grid.axis_size("data"), tensor_bytes));
}

TEST_F(Traffic, EveryGroupOfATensorReadsForItselfIfAsked) {
  EXPECT_EQ(by_group(restore_with(Readers::every_group, "")), Shape(grid.axis_size("data"), tensor_bytes));
}

TEST_F(Traffic, ASmallBoxCostsOnlyTheBlocksThatItTouches) {
  save(path, state, {.storage = small_blocks()});
  Shard corner(DType::float32, {512, 512}, {{{101, 7}, {2, 3}}});
  corner.poison();
  EXPECT_EQ(sum_over_ranks(restore(path, state_of(corner.tensor())).storage_bytes), 2 * 4096);
  EXPECT_TRUE(corner.holds_pattern());
}

TEST_F(Traffic, ProgressRisesToTheTotalAndPhasesAreTimed) {
  std::vector<Progress> calls;
  const auto record = [&](const Progress& progress) { calls.push_back(progress); };
  const auto check = [&](const Report& report, const char* phase) {
    ASSERT_FALSE(calls.empty());
    EXPECT_TRUE(
        std::is_sorted(calls.begin(), calls.end(), [](auto& a, auto& b) { return a.bytes_done < b.bytes_done; }));
    EXPECT_EQ(calls.back().bytes_done, report.storage_bytes);
    EXPECT_EQ(calls.back().bytes_total, report.storage_bytes);
    EXPECT_TRUE(report.phase_seconds.contains("plan"));
    EXPECT_TRUE(report.storage_bytes == 0 || report.phase_seconds.contains(phase));
    for (const auto& [name, seconds] : report.phase_seconds)
      EXPECT_TRUE(seconds >= 0 && seconds <= report.seconds) << name;
    calls.clear();
  };
  check(save(path, state, {.progress = record, .storage = small_blocks()}), "write");
  RestoreOptions options;
  options.progress = record;
  check(restore(path, state, options), "read");
}

}  // namespace
}  // namespace meshckpt::test
