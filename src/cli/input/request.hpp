#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "manager/run/retention.hpp"

namespace meshckpt::internal::cli {

/// What the command line asks for. Each subcommand reads the fields that it has flags for.
struct Request {
  /// The first and the second positional argument that is a path.
  std::filesystem::path path;
  std::filesystem::path other_path;
  std::optional<std::string> local_dir;
  std::vector<std::string> patterns;
  bool json = false;

  bool verify = false;
  bool stats = false;

  std::vector<std::string> renames;
  std::optional<std::string> dtype;
  std::optional<std::string> max_shard_size;
  std::string format = "safetensors";
  bool force = false;

  /// Nothing if no rule was given.
  std::optional<Retention> retention;
  bool dry_run = false;
};

}  // namespace meshckpt::internal::cli
