#pragma once

#include <string>
#include <string_view>

#include "base/errors.hpp"
#include "storage/format/inventory.hpp"
#include "storage/posix/file.hpp"
#include "storage/sources/file_kind.hpp"
#include "storage/sources/json_walk.hpp"

/// What safetensors and Keras have in common: a JSON index whose "weight_map" names files beside it.
namespace meshckpt::internal {

/// Runs a parser, and names `file` in what it throws.
template <class Parse>
auto parse_part_of(const File& file, Parse parse) {
  try {
    return parse();
  } catch (const Error& error) {
    if (!error.subject().empty()) throw;
    throw Error(error.code(), error.cause(), file.path().string());
  }
}

/// Throws `corrupt` for a file that is too large to be one.
[[nodiscard]] std::string read_shard_index(const File& index);

/// The file that an index gives for `tensor`, as a relative path that stays within the folder. Throws `corrupt`.
[[nodiscard]] std::string checked_shard_path(std::string_view tensor, const JsonItem& item);

/// Throws `corrupt` if it is missing, or is not of `kind`, which is safetensors or HDF5.
[[nodiscard]] File open_shard(const std::filesystem::path& path, FileKind kind, Caching caching);

/// Sorts them by name. Throws `corrupt` if two shards have given the same one.
void sort_tensors_of_shards(Inventory& inventory);

}  // namespace meshckpt::internal
