#pragma once

#include <map>
#include <string>

#include "comm/settings.hpp"
#include "meshckpt/save.hpp"
#include "plan/file_layout.hpp"
#include "storage/write/habits.hpp"

namespace meshckpt::internal {

/// Throws `invalid_argument` for an option that is out of range or cannot be stored.
void check_save_options(const SaveOptions& options);

/// The options that a plan depends on.
struct PlanSettings {
  /// Fills in what `options` leave open from the environment.
  [[nodiscard]] static PlanSettings of(const SaveOptions& options, const Environment& environment);

  StorageOptions storage;
  /// The one that is asked for.
  Writer writer = Writer::automatic;
  bool collective = false;
  bool check_replicas = false;
  /// False if a thread without MPI does the writing.
  bool writers_talk = true;
  FileSystem file_system = {};
  /// By option.
  std::map<std::string, Origin> origins = {};

  [[nodiscard]] Habits habits() const { return habits_of(file_system); }
  /// Whether the file system may raise it.
  [[nodiscard]] bool may_suit(const std::string& option) const;
  [[nodiscard]] CrewRules crew_rules() const;
  /// For a checkpoint of `bytes` with so many `stretches` that must each be aligned.
  [[nodiscard]] std::int64_t alignment_for(std::int64_t bytes, std::int64_t stretches) const;
  /// The storage options that have led to `layout`, for the report.
  [[nodiscard]] std::map<std::string, Setting> account(const FileLayout& layout) const;
  /// What the caller has chosen, for comparing between ranks and between saves.
  [[nodiscard]] std::string describe() const;
};

}  // namespace meshckpt::internal
