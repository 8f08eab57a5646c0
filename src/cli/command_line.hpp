#pragma once

namespace meshckpt::internal::cli {

/// The whole command, for a process that does nothing else. Returns its exit status.
/// The self-contained wheel gives no `has_mpi`: the MPI in it is no launcher's.
[[nodiscard]] int run_command_line(int argc, char** argv, bool has_mpi = true);

}  // namespace meshckpt::internal::cli
