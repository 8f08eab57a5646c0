#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

/// How Keras names its files, and the index of its shards.
namespace meshckpt::internal::keras {

inline constexpr std::string_view archive_extension = ".keras";
inline constexpr std::string_view weights_extension = ".weights.h5";
inline constexpr std::string_view index_extension = ".weights.json";
inline constexpr std::string_view first_shard_ending = "_00000.weights.h5";
inline constexpr std::string_view weights_name = "model.weights.h5";
inline constexpr std::string_view index_name = "model.weights.json";
inline constexpr std::string_view assets_folder = "assets/";

/// Whether Keras puts a member of this name in an archive.
[[nodiscard]] bool is_member_name(std::string_view name);

struct Index {
  /// For each shard, as a relative path that stays within the folder: the groups of which it holds some variables,
  /// without their first "/".
  std::map<std::string, std::set<std::string>> groups_by_shard;
  /// The bytes of all variables, with a bool as one bit. 0 if the index does not say.
  double total_bytes = 0;
};

/// Throws `corrupt` if it is malformed.
[[nodiscard]] Index parse_index(std::string_view json);

}  // namespace meshckpt::internal::keras
