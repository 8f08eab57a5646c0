#pragma once

#include <string>

#include "meshckpt/save.hpp"

namespace meshckpt::internal {

/// Throws `invalid_argument` for an option that is out of range or cannot be stored.
void check_save_options(const SaveOptions& options);

/// The options that a plan depends on.
struct PlanSettings {
  StorageOptions storage;
  bool collective = false;
  bool check_replicas = false;

  /// For comparing between ranks and between saves.
  [[nodiscard]] std::string describe() const;
};

}  // namespace meshckpt::internal
