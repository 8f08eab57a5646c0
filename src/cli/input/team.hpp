#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "comm/channel.hpp"
#include "meshckpt/mesh.hpp"

namespace meshckpt::internal::cli {

/// The processes that share one command: the ranks of a launcher, or this process alone, without MPI.
/// The collective functions are those of `Channel`.
class Team {
 public:
  Team() = default;
  /// Collective, if MPI was started.
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  /// Starts MPI if mpirun or srun started several processes.
  void join_launched_ranks();
  /// All of the team along one axis. A process that is alone starts MPI for it.
  [[nodiscard]] const Mesh& mesh();

  [[nodiscard]] int rank() const noexcept { return channel_ != nullptr ? channel_->rank() : 0; }
  [[nodiscard]] int size() const noexcept { return channel_ != nullptr ? channel_->size() : 1; }
  /// The one that prints.
  [[nodiscard]] bool is_root() const noexcept { return rank() == 0; }

  void note_progress() {
    if (channel_ != nullptr) channel_->note_progress();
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

 private:
  void start_mpi();

  bool started_mpi_ = false;
  std::optional<Mesh> mesh_;
  /// Null for a process that is alone.
  Channel* channel_ = nullptr;
};

}  // namespace meshckpt::internal::cli
