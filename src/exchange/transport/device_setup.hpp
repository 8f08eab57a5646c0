#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "comm/mesh_context.hpp"
#include "plan/plan.hpp"
#include "state/entries.hpp"

namespace meshckpt::internal {

/// Rounds on a device overlap this many at a time, each in a slot with device memory of its own.
inline constexpr std::size_t device_slots = 2;

/// Local, at the start of a save or a restore. Finds the GPUs that hold the state's device tensors, and notes the
/// caller's `cudaStream_t`, for every `Copier` and `Exchange` of that call. Throws for bad `DeviceOptions`, and for
/// memory that is not of the kind it is said to be.
void locate_tensors(MeshContext& mesh, const StateEntries& state, void* stream);

/// Collective. `chunk_bytes`, or less if the plan has units on devices whose rounds might not fit some rank's scratch.
[[nodiscard]] std::int64_t chunk_bytes_for_devices(MeshContext& mesh, const Plan& plan, std::int64_t chunk_bytes);

/// Collective. By unit, 1 if its `rounds` alone would give some rank more NCCL peers than it may have.
[[nodiscard]] std::vector<std::uint8_t> units_with_too_many_peers(MeshContext& mesh, const Plan& plan,
                                                                  std::span<const Round* const> rounds);

}  // namespace meshckpt::internal
