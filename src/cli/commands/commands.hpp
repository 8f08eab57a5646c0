#pragma once

#include "cli/input/launched_team.hpp"
#include "cli/input/request.hpp"
#include "meshckpt/verify.hpp"

/// The subcommands. Each prints its report, and throws `Error` for whatever stops it.
namespace meshckpt::internal::cli {

enum class Status { success = 0, damaged_or_different = 1, error = 2 };

Status run_ls(const Request& request, LaunchedTeam& team);
Status run_latest(const Request& request, LaunchedTeam& team);
Status run_show(const Request& request, LaunchedTeam& team);
Status run_verify(const Request& request, LaunchedTeam& team);
Status run_diff(const Request& request, LaunchedTeam& team);
Status run_import(const Request& request, LaunchedTeam& team);
Status run_export(const Request& request, LaunchedTeam& team);
Status run_gc(const Request& request, LaunchedTeam& team);
Status run_drain(const Request& request, LaunchedTeam& team);
/// `export --format dcp`.
Status export_as_dcp(const Request& request, LaunchedTeam& team);
/// `ls --local-dir`.
Status list_local_steps(const Request& request);

/// For `verify` and `ls --verify`.
[[nodiscard]] VerifyReport verify_with_progress_bar(const std::filesystem::path& path, LaunchedTeam& team);

void print_version(bool json);

}  // namespace meshckpt::internal::cli
