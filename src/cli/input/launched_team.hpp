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

  /// Starts MPI if mpirun or srun started several processes. Without `has_mpi`, that is an error.
  void join_launched_ranks(bool has_mpi);
  /// All of the team along one axis.
  [[nodiscard]] const Mesh& mesh();

 private:
  bool started_mpi_ = false;
  std::optional<Mesh> mesh_;
};

}  // namespace meshckpt::internal::cli
