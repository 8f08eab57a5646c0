#include "exchange/nccl/peer_alarm.hpp"

namespace meshckpt::internal {
namespace {

constexpr int alarm_tag = 90;
constexpr std::byte failed_word{'f'};
constexpr std::byte done_word{'d'};

}  // namespace

PeerAlarm::PeerAlarm(Channel& channel, const std::set<int>& peers)
    : channel_(channel), peers_(peers.begin(), peers.end()), words_(peers.size()) {
  for (std::size_t i = 0; i < peers_.size(); ++i) {
    receives_.push_back(channel_.group().receive({&words_[i], 1}, peers_[i], alarm_tag));
  }
}

/// Receives are left only if the engine itself has failed.
PeerAlarm::~PeerAlarm() {
  for (Request& request : receives_) request.cancel();
}

bool PeerAlarm::is_ringing() {
  heard_ = 0;
  for (std::size_t i = 0; i < peers_.size(); ++i) {
    if (!receives_[i].has_finished()) continue;
    ++heard_;
    ringing_ = ringing_ || words_[i] == failed_word;
  }
  return ringing_;
}

void PeerAlarm::tell(bool failed) {
  if (!sends_.empty()) return;
  const std::span word(failed ? &failed_word : &done_word, 1);
  for (const int peer : peers_) sends_.push_back(channel_.group().send(word, peer, alarm_tag));
}

void PeerAlarm::close() {
  channel_.wait(sends_);
  channel_.wait(receives_);
  heard_ = peers_.size();
}

}  // namespace meshckpt::internal
