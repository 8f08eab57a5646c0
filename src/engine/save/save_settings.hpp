#pragma once

#include <string>

#include "meshckpt/save.hpp"
#include "storage/write/habits.hpp"

namespace meshckpt::internal {

/// Throws `invalid_argument` for an option that is out of range or cannot be stored.
void check_save_options(const SaveOptions& options);

/// The options that a plan depends on.
struct PlanSettings {
  StorageOptions storage;
  bool collective = false;
  bool check_replicas = false;
  /// False if a thread without MPI does the writing.
  bool writers_talk = true;
  FileSystem file_system = {};

  [[nodiscard]] Habits habits() const { return habits_of(file_system); }
  [[nodiscard]] CrewRules crew_rules() const;
  /// For a checkpoint of `bytes` with so many `stretches` that must each be aligned.
  [[nodiscard]] std::int64_t alignment_for(std::int64_t bytes, std::int64_t stretches) const;
  /// What the caller has chosen, for comparing between ranks and between saves.
  [[nodiscard]] std::string describe() const;
};

}  // namespace meshckpt::internal
