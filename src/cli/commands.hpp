#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "manager/retention.hpp"

/// The subcommands. Each prints its report, and throws `Error` for whatever stops it.
namespace meshckpt::internal::cli {

class Team;

enum class Status { success = 0, damaged_or_different = 1, error = 2 };

/// What the command line asks for. Each subcommand reads the fields that it has flags for.
struct Request {
  /// The first and the second positional argument that is a path.
  std::filesystem::path path;
  std::filesystem::path other_path;
  std::vector<std::string> patterns;
  bool json = false;

  bool verify = false;
  bool stats = false;

  std::vector<std::string> renames;
  std::optional<std::string> dtype;
  std::optional<std::string> max_shard_size;
  bool force = false;

  /// Nothing if no rule was given.
  std::optional<Retention> retention;
  bool dry_run = false;
};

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
