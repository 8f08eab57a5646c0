#pragma once

#include <cstdint>

namespace meshckpt::internal {

/// Why NCCL does not carry an exchange. Of several, the last is reported.
enum class Obstacle : std::int64_t {
  none,
  no_links,
  few_bytes,
  busy_device,
  shared_gpu,
  scratch,
  peers,
  writer_without_gpu,
  no_library,
  failed_to_start,
  lent_has_failed,
  several_gpus,
  turned_off,
};

[[nodiscard]] constexpr const char* describe(Obstacle obstacle) {
  switch (obstacle) {
    case Obstacle::none:
      break;
    case Obstacle::no_links:
      return "no data moves between the ranks' GPUs";
    case Obstacle::few_bytes:
      return "no rank exchanges as much as DeviceOptions::min_nccl_bytes";
    case Obstacle::busy_device:
      return "the job's own work on a GPU does not end, as when it has posted a receive early";
    case Obstacle::shared_gpu:
      return "several ranks share a GPU";
    case Obstacle::scratch:
      return "one round needs more than DeviceOptions::scratch_bytes";
    case Obstacle::peers:
      return "a rank would have more peers than DeviceOptions::max_nccl_peers";
    case Obstacle::writer_without_gpu:
      return "a rank without device tensors writes or reads for others";
    case Obstacle::no_library:
      return "this build or a node lacks NCCL";
    case Obstacle::failed_to_start:
      return "NCCL could not start";
    case Obstacle::lent_has_failed:
      return "the lent communicator has failed";
    case Obstacle::several_gpus:
      return "a rank has tensors on several GPUs";
    case Obstacle::turned_off:
      return "a rank's DeviceOptions::transport is mpi";
  }
  return "";
}

}  // namespace meshckpt::internal
