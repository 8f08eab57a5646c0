#pragma once

#include <array>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <string_view>

/// What launchers tell a process through its environment. All inline, since the Python extension uses it too.
namespace meshckpt::internal {

struct Launcher {
  /// The variables for how many processes it started, and for this one's number on its node. Null if it has none.
  const char* size_variable;
  const char* local_rank_variable;
  /// What to do if MPI does not know of the other processes.
  const char* remedy = "use the mpirun of the MPI that meshckpt was built with";
  /// If not, its processes are no MPI job, and a command that one of them runs works alone.
  bool starts_mpi_jobs = true;
};

/// Slurm comes after MPI's launchers, since under one of those it counts that launcher's daemons. A batch script's own
/// shell has no `size_variable`.
inline constexpr std::array launchers = {
    Launcher{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    Launcher{"PMI_SIZE", "MPI_LOCALRANKID"},
    Launcher{nullptr, "PALS_LOCAL_RANKID"},
    Launcher{nullptr, "FLUX_TASK_LOCAL_ID"},
    Launcher{"SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "give srun an MPI plugin, such as --mpi=pmix"},
    Launcher{"WORLD_SIZE", nullptr, "initialise torch.distributed first", false}};

[[nodiscard]] inline std::optional<int> number_in(const char* variable) {
  const char* setting = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): the library sets none
  const std::string_view text = setting == nullptr ? "" : setting;
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number >= 0 ? std::optional(number) : std::nullopt;
}

/// What the first launcher of MPI jobs that has set such a `variable` says in it.
[[nodiscard]] inline std::optional<int> told_by_launcher(const char* Launcher::*variable) {
  for (const Launcher& launcher : launchers) {
    if (!launcher.starts_mpi_jobs || launcher.*variable == nullptr) continue;
    if (const std::optional<int> number = number_in(launcher.*variable)) return number;
  }
  return std::nullopt;
}

/// Under srun, torchrun is itself the node's one task, and its processes inherit that task's variables.
[[nodiscard]] inline bool is_under_torchrun() {
  return std::getenv("TORCHELASTIC_RUN_ID") != nullptr;  // NOLINT(concurrency-mt-unsafe): the library sets none
}

[[nodiscard]] inline std::optional<int> rank_on_node() {
  return is_under_torchrun() ? number_in("LOCAL_RANK") : told_by_launcher(&Launcher::local_rank_variable);
}

/// PMIx says that a process is a rank, but not of how many.
[[nodiscard]] inline bool is_launched_through_pmix() {
  return std::getenv("PMIX_RANK") != nullptr;  // NOLINT(concurrency-mt-unsafe): the library sets none
}

}  // namespace meshckpt::internal
