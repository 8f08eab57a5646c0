#include "cli/input/launched_team.hpp"

#include <cstdlib>

#include "base/launcher.hpp"
#include "cli/terminal/output.hpp"
#include "comm/mesh_context.hpp"

namespace meshckpt::internal::cli {
namespace {

/// Alone, Open MPI needs no daemon and no network, which a login node may not allow it.
void keep_mpi_to_this_process() {
  ::setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  ::setenv("OMPI_MCA_pml", "ob1", 1);
  ::setenv("OMPI_MCA_btl", "self", 1);
}

}  // namespace

LaunchedTeam::~LaunchedTeam() {
  mesh_.reset();
  if (started_mpi_) MPI_Finalize();
}

void LaunchedTeam::start_mpi() {
  int provided = 0;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS) {
    fail(ErrorCode::communication, "MPI did not start");
  }
  started_mpi_ = true;
  MeshOptions options;
  options.log = [](LogLevel level, std::string_view message) {
    if (level != LogLevel::info) print_note(message);
  };
  mesh_.emplace(MPI_COMM_WORLD, std::vector<Axis>{{"team", -1}}, std::move(options));
  if (mesh_->size() > 1) channel_ = &MeshContext::of(*mesh_).channel();
}

void LaunchedTeam::join_launched_ranks() {
  const std::optional<int> launched = told_by_launcher(&Launcher::size_variable);
  if (launched ? *launched <= 1 : !is_launched_through_pmix()) return;
  start_mpi();
  if (launched && size() == 1) {
    fail(ErrorCode::communication,
         "{} processes were started, but MPI sees one: give srun --mpi=pmix, or meshckpt --alone to work by itself",
         *launched);
  }
}

const Mesh& LaunchedTeam::mesh() {
  if (!mesh_) {
    keep_mpi_to_this_process();
    start_mpi();
  }
  return *mesh_;
}

}  // namespace meshckpt::internal::cli
