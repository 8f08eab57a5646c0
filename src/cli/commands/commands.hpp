#pragma once

#include "cli/input/request.hpp"

/// The subcommands. Each prints its report, and throws `Error` for whatever stops it.
namespace meshckpt::internal::cli {

class Team;

enum class Status { success = 0, damaged_or_different = 1, error = 2 };

Status run_ls(const Request& request, Team& team);
Status run_latest(const Request& request, Team& team);
Status run_show(const Request& request, Team& team);
Status run_verify(const Request& request, Team& team);
Status run_diff(const Request& request, Team& team);
Status run_import(const Request& request, Team& team);
Status run_export(const Request& request, Team& team);
Status run_gc(const Request& request, Team& team);

void print_version(bool json);

}  // namespace meshckpt::internal::cli
