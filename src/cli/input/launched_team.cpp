#include "cli/input/launched_team.hpp"

#include "base/launcher.hpp"
#include "cli/terminal/output.hpp"
#include "comm/mesh_context.hpp"
#include "group/carried/carried_group.hpp"

namespace meshckpt::internal::cli {
namespace {

MeshOptions options_of_team() {
  return {.log = [](LogLevel level, std::string_view message) {
    if (level != LogLevel::info) print_note(message);
  }};
}

}  // namespace

LaunchedTeam::~LaunchedTeam() {
  mesh_.reset();
  if (started_mpi_) MPI_Finalize();
}

void LaunchedTeam::join_launched_ranks(bool has_mpi) {
  const std::optional<int> launched = told_by_launcher(&Launcher::size_variable);
  if (is_under_torchrun() || (launched ? *launched <= 1 : !is_launched_through_pmix())) return;
  if (!has_mpi) {
    fail(ErrorCode::unsupported,
         "the self-contained wheel cannot share a command among the ranks of mpirun or srun: run one process, give "
         "meshckpt --alone, or build meshckpt from source against this MPI");
  }
  int provided = 0;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS) {
    fail(ErrorCode::communication, "MPI did not start");
  }
  started_mpi_ = true;
  mesh_.emplace(MPI_COMM_WORLD, std::vector<Axis>{{"team", -1}}, options_of_team());
  if (mesh_->size() > 1) channel_ = &MeshContext::of(*mesh_).channel();
  if (launched && size() == 1) {
    fail(ErrorCode::communication,
         "{} processes were started, but MPI sees one: give srun --mpi=pmix, or meshckpt --alone to work by itself",
         *launched);
  }
}

const Mesh& LaunchedTeam::mesh() {
  if (!mesh_) mesh_ = MeshContext::mesh_over(*lone_group(), {{"team", -1}}, options_of_team());
  return *mesh_;
}

}  // namespace meshckpt::internal::cli
