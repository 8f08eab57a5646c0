#pragma once

#include "comm/channel.hpp"
#include "exchange/chunk_ends.hpp"

namespace meshckpt::internal {

/// Where one save goes. `SaveDriver` calls these in their order, and has the ranks agree after each.
class Destination {
 public:
  virtual ~Destination() = default;

  /// Collective. Takes the space of the whole checkpoint, or throws `no_space` on all ranks.
  virtual void reserve(Channel& channel) = 0;
  /// Takes this rank's chunks.
  [[nodiscard]] virtual ChunkSink& writer() = 0;
  /// Local. Adds what else this rank has.
  virtual void end_writing() = 0;
  /// Adds the checksums, and makes this rank's part durable. It is collective, unless the save was planned for a thread
  /// without MPI: that gives no channel, and has had no agreement since `end_writing`.
  virtual void sync(Channel* channel) = 0;
  /// Local, once all ranks have synced. From here on readers find the checkpoint.
  virtual void publish() = 0;
  /// Local, after `failure` on any rank. Deletes what was written. It may throw a better account of the failure.
  virtual void discard(const Error& failure) = 0;
};

}  // namespace meshckpt::internal
