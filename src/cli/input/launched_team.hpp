#pragma once

#include <optional>

#include "comm/team.hpp"
#include "meshckpt/mesh.hpp"

namespace meshckpt::internal::cli {

/// The processes that share one command: the ranks of a launcher, or this process alone. The root is the one that
/// prints.
class LaunchedTeam : public Team {
 public:
  LaunchedTeam() = default;
  /// Collective, if MPI was started.
  ~LaunchedTeam();
  LaunchedTeam(const LaunchedTeam&) = delete;
  LaunchedTeam& operator=(const LaunchedTeam&) = delete;

  /// Starts MPI if mpirun or srun started several processes.
  void join_launched_ranks();
  /// All of the team along one axis. A process that is alone starts MPI for it.
  [[nodiscard]] const Mesh& mesh();

 private:
  void start_mpi();

  bool started_mpi_ = false;
  std::optional<Mesh> mesh_;
};

}  // namespace meshckpt::internal::cli
