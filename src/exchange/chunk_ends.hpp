#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/lanes.hpp"
#include "plan/plan.hpp"

namespace meshckpt::internal {

/// How many reads or writes a rank keeps in flight. One stream seldom fills a parallel file system, or a fast disk.
inline constexpr std::size_t storage_streams = 8;

/// The threads for a rank's chunks in these rounds: none for so few bytes that starting them would take longer.
[[nodiscard]] inline std::size_t storage_threads_for(std::span<const Round> rounds) {
  constexpr std::int64_t few_bytes = std::int64_t{256} << 10;
  std::int64_t bytes = 0;
  for (const Round& round : rounds) bytes += round.chunk_bytes;
  return bytes > few_bytes ? storage_streams : 0;
}

/// Where gathered chunks go.
class ChunkSink {
 public:
  virtual ~ChunkSink() = default;

  /// Host memory in which the chunk of `round` should be assembled, if the sink wants to keep it.
  [[nodiscard]] virtual std::byte* destination(const Round& /*round*/) { return nullptr; }
  /// Begins to write a chunk that this rank owns, whose memory must not change until the job is done.
  [[nodiscard]] virtual Job write(const Round& round, std::span<const std::byte> chunk) = 0;
  /// Once that job is done, unless this rank has failed.
  virtual void note_written(const Round& /*round*/) {}

  /// Whether the sink must meet other ranks before `round` begins. Null stands for the end, after the last round.
  [[nodiscard]] virtual bool meets_before(const Round* /*round*/) const { return false; }
  /// Holds the next such meeting, once all earlier rounds and their jobs are done. It must do so whether or not this
  /// rank `has_failed`, and throws only at the end of it.
  virtual void meet(bool /*has_failed*/) {}
};

/// Where the chunks to scatter come from.
class ChunkSupplier {
 public:
  virtual ~ChunkSupplier() = default;

  /// Begins to read a chunk that this rank owns.
  [[nodiscard]] virtual Job read(const Round& round, std::span<std::byte> chunk) = 0;
};

}  // namespace meshckpt::internal
