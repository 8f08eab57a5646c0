#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

#include "bench/workload/workload.hpp"

/// A peer: parallel HDF5 as its manual teaches it, with a dataset per tensor and a collective hyperslab per shard.
namespace meshckpt::bench {

/// Collective. Returns when the file is durable.
void write_plain_hdf5(const std::filesystem::path& path, const std::vector<Shard>& shards,
                      std::span<const std::byte> memory);
/// Collective.
void read_plain_hdf5(const std::filesystem::path& path, const std::vector<Shard>& shards, std::span<std::byte> memory);

}  // namespace meshckpt::bench
