#include "cli/command_line.hpp"

#include <hdf5.h>

#include <csignal>
#include <cstdio>

#include "cli/arguments.hpp"
#include "cli/input/launched_team.hpp"
#include "cli/terminal/output.hpp"
#include "cli/terminal/progress.hpp"

namespace meshckpt::internal::cli {
namespace {

Status report_failure(const Error& error, bool json, const Team& team) {
  if (team.is_root()) {
    print_note(error.what());
    const Json details = Json::object({{"code", to_string(error.code())}, {"message", error.what()}});
    if (json) print_json(Json::object({{"error", details}}));
    // Once another rank has ended with a failure, mpirun may end this one.
    (void)std::fflush(stdout);
  }
  return error.code() == ErrorCode::corrupt ? Status::damaged_or_different : Status::error;
}

Status run_chosen_command(int argc, char** argv, bool has_mpi) {
  Invocation invocation;
  LaunchedTeam team;
  try {
    Status status = Status::success;
    parse_arguments(argc, argv, invocation);
    if (invocation.shares_work) team.join_launched_ranks(has_mpi);
    if (invocation.command != nullptr) status = invocation.command(invocation.request, team);
    flush_output();
    return status;
  } catch (...) {
    return report_failure(current_error(), invocation.request.json, team);
  }
}

}  // namespace

int run_command_line(int argc, char** argv, bool has_mpi) {
  (void)std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes is then an error like a full disk
  H5dont_atexit();                      // after it has refused a damaged file, HDF5 can fill the screen as it cleans up
  const Status status = run_chosen_command(argc, argv, has_mpi);
  die_of_caught_signal();
  return static_cast<int>(status);
}

}  // namespace meshckpt::internal::cli
