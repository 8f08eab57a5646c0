#pragma once

#include <chrono>
#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

#include "harness/harness.hpp"
#include "meshckpt/meshckpt.hpp"

namespace meshckpt::test {

using Names = std::vector<std::string>;

/// Collective. Every rank's `number`, by rank.
inline Shape gather_numbers(std::int64_t number) {
  Shape numbers;
  for (const std::string& text : gather_all(std::to_string(number))) numbers.push_back(std::stoll(text));
  return numbers;
}

inline bool is_last_rank() {
  return rank() == ranks() - 1;
}

inline std::string last_rank_name() {
  return "rank " + std::to_string(ranks() - 1);
}

/// Collective. Calls `work` with a mesh of the first `count` ranks, on those ranks.
template <class Work>
void on_first_ranks(int count, Work work) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank() < count ? 0 : MPI_UNDEFINED, 0, &comm);
  if (comm != MPI_COMM_NULL) {
    work(mesh_of(comm, {{"x", count}}));
    MPI_Comm_free(&comm);
  }
  barrier();
}

/// All ranks along one axis, "x", and a path that is free.
class EngineTest : public ::testing::Test {
 protected:
  static constexpr Validation contains_state = Validation::contains_state;

  /// Small enough that the tensors of these tests have many blocks and transfers.
  [[nodiscard]] static StorageOptions small_blocks() { return {.block_bytes = 4096, .transfer_bytes = 16384}; }

  [[nodiscard]] static RestoreOptions validating(Validation validation) {
    RestoreOptions options;
    options.validation = validation;
    return options;
  }

  [[nodiscard]] State state_of(const Tensor& tensor, const std::string& name = "w") const {
    return State(mesh).add(name, tensor);
  }

  /// A tensor of 300 KiB.
  [[nodiscard]] Shard weights(const std::string& layout = "x", std::uint64_t seed = 0) const {
    return {mesh, DType::float32, {300, 256}, layout, seed};
  }

  /// Collective. Whether `checkpoint` is whole and holds `weights` of this seed as "w".
  [[nodiscard]] ::testing::AssertionResult holds_weights(const std::filesystem::path& checkpoint,
                                                         std::uint64_t seed = 0) const {
    Shard target = weights("-, x", seed);
    target.poison();
    restore(checkpoint, state_of(target.tensor()), validating(contains_state));
    return target.holds_pattern();
  }

  std::string warnings;
  Mesh mesh = mesh_of(MPI_COMM_WORLD, {{"x", -1}},
                      {.deadline = std::chrono::minutes(2), .log = [this](LogLevel level, std::string_view message) {
                         if (level != LogLevel::info) warnings += message;
                       }});
  std::filesystem::path path = scratch() / "checkpoint";
};

/// Runs each test with both writers.
class WriterTest : public EngineTest, public ::testing::WithParamInterface<Writer> {
 protected:
  [[nodiscard]] static SaveOptions options(bool overwrite = false) {
    return {.overwrite = overwrite, .writer = GetParam(), .storage = small_blocks()};
  }
};

inline std::string writer_name(const ::testing::TestParamInfo<Writer>& info) {
  return info.param == Writer::collective ? "collective" : "direct";
}

}  // namespace meshckpt::test

#define MESHCKPT_WITH_BOTH_WRITERS(suite) \
  INSTANTIATE_TEST_SUITE_P(Writers, suite, ::testing::Values(Writer::collective, Writer::direct), writer_name)
