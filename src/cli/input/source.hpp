#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "comm/team.hpp"
#include "manager/run/run_folder.hpp"
#include "storage/format/inventory.hpp"
#include "storage/read/source_reader.hpp"

/// From a path on the command line to what it holds.
namespace meshckpt::internal::cli {

/// Unlike `list_run`, it refuses a path that is no folder, or is a checkpoint.
[[nodiscard]] RunListing list_existing_run(const std::filesystem::path& run);

/// The newest committed step, sound or not. Throws `not_found` if there is none.
[[nodiscard]] StepFolder newest_step(const std::filesystem::path& run, const RunListing& listing);

/// For a run folder its newest step, for any spelling of a checkpoint its directory, and otherwise `path`.
[[nodiscard]] std::filesystem::path resolve_source(const std::filesystem::path& path);

struct Source {
  /// After `resolve_source`.
  std::string path;
  Inventory inventory;

  static auto fields(auto& s) { return std::tie(s.path, s.inventory); }
};

/// Collective. The root reads the metadata for all.
[[nodiscard]] Source open_source(Team& team, const std::filesystem::path& path, Detail detail);

/// Collective. Runs this rank's share of reading `source`, by the rule of a restore.
template <class Work>
void read_together(Team& team, std::string_view name, const Source& source, Work work) {
  read_as_listed(team, source.path, source.inventory, [&] { team.together(name, work); });
}

/// Calls `visit` with all blobs of each name in turn.
template <class Visit>
void for_each_blob_entry(const Inventory& inventory, Visit visit) {
  for (std::size_t at = 0; at < inventory.blobs.size();) {
    const std::span<const StoredBlob> entry = inventory.find_blobs(inventory.blobs[at].name);
    visit(entry);
    at += entry.size();
  }
}

}  // namespace meshckpt::internal::cli
