#pragma once

#include <cstddef>

#include "plan/plan.hpp"

namespace meshckpt::internal {

/// Moves the fragments of rounds between ranks. A `start_` call posts all that other ranks may wait for, and a
/// `finish_` call ends the oldest round that has started. `chunk` is host memory for the chunk that this rank owns.
///
/// A failure on this rank alone is recorded and not thrown, and the round goes on with whatever is in the buffers.
/// So all ranks stay together until they agree on the error.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Before the first round and after the last. Only `end` waits for what goes to a kept chunk or to held memory.
  virtual void begin() {}
  virtual void end() {}

  /// Whether `round` can start now. It can if no other is unfinished.
  [[nodiscard]] virtual bool has_room_for(const Round& round) const = 0;
  /// The held memory that is the chunk of `round` just as it is stored, if it can serve as `chunk`.
  [[nodiscard]] virtual std::byte* chunk_in_place(const Round& /*round*/) const { return nullptr; }
  /// Keeps the unfinished rounds moving while this rank waits for something else. False if none needs that.
  virtual bool poll() { return false; }

  /// A chunk that `is_kept` is not looked at before the end.
  virtual void start_gather(const Round& round, std::byte* chunk, bool is_kept) = 0;
  virtual void finish_gather() = 0;

  virtual void start_scatter(const Round& round, std::byte* chunk) = 0;
  /// Afterwards the chunk's memory is free.
  virtual void finish_scatter() = 0;
};

}  // namespace meshckpt::internal
