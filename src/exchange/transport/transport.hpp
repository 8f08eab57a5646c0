#pragma once

#include <cstddef>
#include <span>

#include "plan/plan.hpp"

namespace meshckpt::internal {

/// Rounds overlap two at a time, each in a slot with buffers of its own.
inline constexpr std::size_t transport_slots = 2;

/// Moves the fragments of rounds between ranks. A `start_` call posts all that other ranks may wait for.
///
/// A failure on this rank alone is recorded and not thrown, and the round goes on with whatever is in the buffers.
/// So all ranks stay together until they agree on the error.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Before the first round and after the last. Only `end` waits for what goes to a `destination` or to held memory.
  virtual void begin() {}
  virtual void end() {}

  /// The chunk is assembled in the host memory at `destination`, or if that is null, wherever it is cheapest.
  virtual void start_gather(const Round& round, std::size_t slot, std::byte* destination) = 0;
  /// The chunk, in host memory that is valid until the slot is used again.
  [[nodiscard]] virtual std::span<const std::byte> finish_gather(const Round& round, std::size_t slot) = 0;

  /// The host memory that the chunk must be read into before `start_scatter`.
  [[nodiscard]] virtual std::span<std::byte> prepare_scatter(const Round& round, std::size_t slot) = 0;
  virtual void start_scatter(const Round& round, std::size_t slot) = 0;
  virtual void finish_scatter(const Round& round, std::size_t slot) = 0;
};

}  // namespace meshckpt::internal
