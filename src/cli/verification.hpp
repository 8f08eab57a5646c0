#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "cli/input/team.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal::cli {

struct Damage {
  /// "tensor", "value", "per_rank", "feed" or "file".
  std::string kind;
  std::string name;
  /// Of the first fault in it.
  std::string cause;
  std::int64_t faults = 1;

  static auto fields(auto& s) { return std::tie(s.kind, s.name, s.cause, s.faults); }
};

/// Collects damage, with one record for each thing that is damaged.
class DamageLog {
 public:
  /// Runs `check`. If it throws for bytes that are corrupt or unreadable, that is noted and the result is false.
  template <class Check>
  bool attempt(std::string_view kind, const std::string& name, Check check) {
    try {
      check();
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::corrupt && error.code() != ErrorCode::io) throw;
      add({std::string(kind), name, error.subject() == name ? error.cause() : error.what()});
      return false;
    }
  }

  void add(Damage damage);
  /// Sorted by kind, then name.
  [[nodiscard]] std::vector<Damage> list() const;

 private:
  std::map<std::pair<std::string, std::string>, Damage> found_;
};

struct Verification {
  std::string path;
  /// Nothing if the damage hides even that.
  std::optional<SourceKind> kind = {};
  std::int64_t tensors = 0;
  /// Of all files.
  std::int64_t bytes = 0;
  std::vector<Damage> damage = {};
};

/// Collective. Reads all of a source. Damage is a result; only other failures throw.
[[nodiscard]] Verification verify_source(const std::filesystem::path& path, Team& team);

}  // namespace meshckpt::internal::cli
