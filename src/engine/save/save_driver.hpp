#pragma once

#include <functional>
#include <optional>

#include "engine/save/destination.hpp"
#include "meshckpt/report.hpp"

namespace meshckpt::internal {

/// Takes every kind of save through the calls of its destination: reserve, write, sync, publish, or else discard.
///
/// `complete` is all that a save needs. The other calls do a part of it earlier or on another thread, one at a time.
class SaveDriver {
 public:
  /// Brings chunks to the sink. It throws what has failed on all ranks, and returns what has failed on this one.
  using Write = std::function<std::optional<Error>(ChunkSink&)>;
  /// Runs on rank 0 just before the checkpoint is published, and may throw to refuse that.
  using LastCheck = std::function<void()>;

  /// `report` gets the seconds of "commit".
  SaveDriver(Destination& destination, Report& report) : destination_(destination), report_(report) {}

  /// Collective. Makes all calls that are left, with `write` for the remaining chunks. After a failure no rank goes on
  /// before the unfinished checkpoint is gone.
  void complete(Channel& channel, const Write& write, const LastCheck& check = {});

  /// Collective. Does nothing if it has succeeded before.
  void reserve(Channel& channel);
  /// Collective. Reserves, and writes some of the chunks.
  void write_early(Channel& channel, const Write& write);

  /// The two halves of `complete` for a thread that may not use MPI, after `reserve`. The caller has the ranks agree
  /// after each, calls the second on rank 0 alone, and discards after a failure.
  void write_and_sync_alone(const Write& write);
  void publish_alone(const LastCheck& check);

 private:
  void end_writing_unless(const std::optional<Error>& failure);
  void publish(const LastCheck& check);

  Destination& destination_;
  Report& report_;
  bool is_reserved_ = false;
};

}  // namespace meshckpt::internal
