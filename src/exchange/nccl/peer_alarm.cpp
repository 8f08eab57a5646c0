#include "exchange/nccl/peer_alarm.hpp"

#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

constexpr int alarm_tag = 90;
constexpr char failed_word = 'f';
constexpr char done_word = 'd';

}  // namespace

PeerAlarm::PeerAlarm(Channel& channel, const std::set<int>& peers)
    : channel_(channel), peers_(peers.begin(), peers.end()), words_(peers.size()) {
  receives_.resize(peers_.size(), MPI_REQUEST_NULL);
  for (std::size_t i = 0; i < peers_.size(); ++i) {
    call_mpi("MPI_Irecv", MPI_Irecv, &words_[i], 1, MPI_CHAR, peers_[i], alarm_tag, channel_.comm(), &receives_[i]);
  }
}

/// Receives are left only if MPI itself has failed.
PeerAlarm::~PeerAlarm() {
  for (MPI_Request& request : receives_) {
    if (request != MPI_REQUEST_NULL && MPI_Cancel(&request) == MPI_SUCCESS) MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

bool PeerAlarm::is_ringing() {
  while (!has_heard_all()) {
    int index = 0;
    int arrived = 0;
    call_mpi("MPI_Testany", MPI_Testany, narrow<int>(receives_.size()), receives_.data(), &index, &arrived,
             MPI_STATUS_IGNORE);
    if (arrived == 0) break;
    ++heard_;
    ringing_ = ringing_ || words_[index] == failed_word;
  }
  return ringing_;
}

void PeerAlarm::tell(bool failed) {
  if (!sends_.empty()) return;
  const char* word = failed ? &failed_word : &done_word;
  for (const int peer : peers_) {
    call_mpi("MPI_Isend", MPI_Isend, word, 1, MPI_CHAR, peer, alarm_tag, channel_.comm(), &sends_.emplace_back());
  }
}

void PeerAlarm::close() {
  channel_.wait(sends_);
  channel_.wait(receives_);
  heard_ = peers_.size();
}

}  // namespace meshckpt::internal
