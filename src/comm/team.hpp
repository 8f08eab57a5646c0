#pragma once

#include <string_view>
#include <utility>

#include "comm/channel.hpp"

namespace meshckpt::internal {

/// Those who share some work: the ranks of a `Channel`, or this process alone, without MPI.
/// The collective functions are those of `Channel`.
class Team {
 public:
  /// The channel must outlive the team.
  explicit Team(Channel* channel = nullptr) : channel_(channel) {}

  [[nodiscard]] int rank() const noexcept { return channel_ != nullptr ? channel_->rank() : 0; }
  [[nodiscard]] int size() const noexcept { return channel_ != nullptr ? channel_->size() : 1; }
  [[nodiscard]] bool is_root() const noexcept { return rank() == 0; }

  void note_progress() {
    if (channel_ != nullptr) channel_->note_progress();
  }

  /// Local. As `run_callback`.
  template <class Callback>
  void call_back(std::string_view subject, Callback&& callback) {
    if (channel_ == nullptr) return run_callback(subject, std::forward<Callback>(callback));
    run_callback(channel_->watch(), subject, std::forward<Callback>(callback));
  }

  template <class Work>
  void together(std::string_view name, Work&& work) {
    if (channel_ == nullptr) return work();
    channel_->together(name, std::forward<Work>(work));
  }

  template <class Make>
  auto from_root(std::string_view name, Make&& make) {
    return channel_ == nullptr ? make() : channel_->from_root(name, std::forward<Make>(make));
  }

  template <class T, class Merge>
  T merge_all(std::string_view name, T item, Merge&& merge) {
    if (channel_ == nullptr) return item;
    return channel_->merge_all(name, std::move(item), std::forward<Merge>(merge));
  }

 protected:
  /// Null for a process that is alone.
  Channel* channel_;
};

}  // namespace meshckpt::internal
