#pragma once

#include <mpi.h>

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "bench/workload/workload.hpp"

/// The baselines of the local tier: bytes that are copied and sent with nothing else to do.
namespace meshckpt::bench {

/// What one rank copies within its host, and receives from each rank of the world.
struct Moves {
  std::int64_t copied = 0;
  std::vector<std::int64_t> received;
};

/// Collective. The seconds of the slowest rank, with memory that is warm.
[[nodiscard]] double time_moves(const Moves& moves);

/// Collective. Each rank sends `bytes` to its place on the next host.
[[nodiscard]] Moves send_to_next_host(std::int64_t bytes);

/// Collective. What it takes to fill `wanted` from the files that the hosts have of a step, if only the ranks that
/// `survive` give theirs. A block that several of them have comes from each in equal parts.
[[nodiscard]] Moves moves_to_restore(std::span<const Shard> wanted, const Model& model,
                                     std::span<const std::filesystem::path> own_files, bool survives);

}  // namespace meshckpt::bench
