#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "base/wire.hpp"
#include "meshckpt/verify.hpp"

namespace meshckpt::internal {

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
      add({std::string(kind), name, error.code(), error.subject() == name ? error.cause() : error.what()});
      return false;
    }
  }

  /// `later` is of later bytes, so that the first fault stays the one that is named.
  void merge(const DamageLog& later) {
    for (const auto& [key, damage] : later.found_) add(damage);
  }

  /// Sorted by kind, then name.
  [[nodiscard]] std::vector<Damage> list() const {
    std::vector<Damage> all;
    all.reserve(found_.size());
    for (const auto& [key, damage] : found_) all.push_back(damage);
    return all;
  }

  static auto fields(auto& s) { return std::tie(s.found_); }

 private:
  void add(const Damage& damage) {
    const auto [record, is_new] = found_.try_emplace({damage.kind, damage.name}, damage);
    if (!is_new) record->second.faults += damage.faults;
  }

  std::map<std::pair<std::string, std::string>, Damage> found_;
};

template <>
struct wire::Fields<Damage> {
  static auto of(auto& s) { return std::tie(s.kind, s.name, s.code, s.cause, s.faults); }
};

}  // namespace meshckpt::internal
