#include "exchange/transport/device_setup.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "device/placement.hpp"
#include "device/rank_device.hpp"
#include "plan/planner.hpp"

namespace meshckpt::internal {
namespace {

void check_device_options(const DeviceOptions& options) {
  const auto require = [](std::string_view name, std::int64_t value, std::int64_t least) {
    if (value >= least) return;
    fail(ErrorCode::invalid_argument, "DeviceOptions::{} is {}, but must be at least {}", name, value, least);
  };
  require("device", options.device, -1);
  require("scratch_bytes", options.scratch_bytes, 0);
  require("max_nccl_peers", options.max_nccl_peers, 0);
  require("min_nccl_bytes", options.min_nccl_bytes, 0);
}

}  // namespace

void locate_tensors(MeshContext& mesh, const StateEntries& state, void* stream) {
  GpuFinder finder(mesh.options().device);
  check_device_options(mesh.options().device);
  for (const auto& [name, tensor] : state.tensors) {
    for (const HeldPiece& piece : tensor.pieces) finder.add(name, piece.view);
  }
  RankDevice::of(mesh).use(finder.gpus(), static_cast<Gpu::Stream>(stream));
}

std::int64_t chunk_bytes_for_devices(MeshContext& mesh, const Plan& plan, std::int64_t chunk_bytes) {
  if (std::ranges::none_of(plan.units, &Unit::on_device)) return chunk_bytes;
  // A round holds its own chunk, the messages for that, and the messages for other owners' chunks.
  constexpr std::int64_t chunks_in_scratch = device_slots * (2 + chunks_in_flight);
  const DeviceOptions& options = mesh.options().device;
  const std::int64_t fitting = options.scratch_bytes / chunks_in_scratch;
  const bool is_limited = options.transport != DeviceTransport::mpi && fitting > 0;
  std::int64_t negated = -std::min(chunk_bytes, is_limited ? fitting : chunk_bytes);
  mesh.channel().maximum({&negated, 1});
  return -negated;
}

std::vector<std::uint8_t> units_with_too_many_peers(MeshContext& mesh, const Plan& plan,
                                                    std::span<const Round* const> rounds) {
  std::vector<std::uint8_t> too_wide(plan.units.size());
  std::map<std::uint32_t, std::set<int>> peers_by_unit;
  for (const Round* round : rounds) {
    std::set<int>& peers = peers_by_unit[round->unit];
    round->add_peers(peers);
    if (std::cmp_greater(peers.size(), mesh.options().device.max_nccl_peers)) too_wide[round->unit] = 1;
  }
  const Phase phase(mesh.channel().watch(), "count NCCL peers");
  mesh.channel().any(too_wide);
  return too_wide;
}

}  // namespace meshckpt::internal
