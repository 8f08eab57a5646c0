#include "cli/input/launched_team.hpp"

#include <cstdlib>

#include "cli/terminal/output.hpp"
#include "comm/mesh_context.hpp"

namespace meshckpt::internal::cli {
namespace {

/// How many processes a launcher says that it started. A batch script's own shell has none of these variables.
std::optional<long> launched_processes() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(name)) return std::strtol(value, nullptr, 10);
  }
  return std::nullopt;
}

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
  const std::optional<long> launched = launched_processes();
  if (launched ? *launched <= 1 : std::getenv("PMIX_RANK") == nullptr) return;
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
