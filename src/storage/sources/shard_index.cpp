#include "storage/sources/shard_index.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace meshckpt::internal {

std::string read_shard_index(const File& index) {
  constexpr std::int64_t max_index_bytes = 100'000'000;
  const std::int64_t size = index.size();
  if (size > max_index_bytes) fail(ErrorCode::corrupt, "{} is too large for an index", format_bytes(size));
  return index.read_text(0, size);
}

std::string checked_shard_path(std::string_view tensor, const JsonItem& item) {
  if (item.kind != JsonItem::Kind::string || item.text.empty() || item.text.find('\0') != std::string_view::npos) {
    fail(ErrorCode::corrupt, "tensor \"{}\" has no file name in the index", printable(tensor));
  }
  const std::filesystem::path path(item.text);
  if (path.is_absolute() || std::find(path.begin(), path.end(), "..") != path.end()) {
    fail(ErrorCode::corrupt, "the index points outside its folder, to \"{}\"", printable(item.text));
  }
  return path.lexically_normal().string();
}

File open_shard(const std::filesystem::path& path, FileKind kind, Caching caching) {
  try {
    File shard = open_source_file(path, caching);
    if (kind_of(shard) == kind) return shard;
    fail_on(path.string(), ErrorCode::corrupt, "not {} file", kind == FileKind::hdf5 ? "an HDF5" : "a safetensors");
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    fail_on(path.string(), ErrorCode::corrupt, "a shard that the index names is missing: {}", error.cause());
  }
}

void sort_tensors_of_shards(Inventory& inventory) {
  const auto name = [](const StoredTensor& tensor) -> const std::string& { return tensor.info.name; };
  std::ranges::sort(inventory.tensors, {}, name);
  const auto twice = std::ranges::adjacent_find(inventory.tensors, {}, name);
  if (twice == inventory.tensors.end()) return;
  fail_on(inventory.files[twice->file].path, ErrorCode::corrupt,
          "tensor \"{}\" is also in {}, and the index does not say which counts", printable(twice->info.name),
          inventory.files[std::next(twice)->file].path);
}

}  // namespace meshckpt::internal
