#pragma once

#include <set>
#include <vector>

#include "comm/channel.hpp"

namespace meshckpt::internal {

/// Tells ranks that wait for this one inside NCCL, where no agreement can reach them, that they wait in vain.
///
/// Each rank sends each peer exactly one word, "failed" or "done", so no message is left over. A rank that hears
/// "failed" and gives up passes that on. All must then agree on the error of the rank that began it.
class PeerAlarm {
 public:
  /// This rank must be a peer of each of its `peers`.
  PeerAlarm(Channel& channel, const std::set<int>& peers);
  ~PeerAlarm();
  PeerAlarm(const PeerAlarm&) = delete;
  PeerAlarm& operator=(const PeerAlarm&) = delete;

  /// Whether a peer has failed.
  [[nodiscard]] bool is_ringing();
  /// As of the last `is_ringing`.
  [[nodiscard]] bool has_heard_all() const noexcept { return heard_ == peers_.size(); }

  /// Only the first call counts.
  void tell(bool failed);
  /// After `tell`: waits for the word of every peer.
  void close();

 private:
  Channel& channel_;
  std::vector<int> peers_;
  std::vector<std::byte> words_;
  std::vector<Request> receives_;
  std::vector<Request> sends_;
  std::size_t heard_ = 0;
  bool ringing_ = false;
};

}  // namespace meshckpt::internal
