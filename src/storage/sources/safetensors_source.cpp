#include "storage/sources/safetensors_source.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "storage/sources/listed_files.hpp"
#include "storage/sources/safetensors_format.hpp"
#include "storage/sources/shard_index.hpp"

namespace meshckpt::internal {
namespace {

/// Adds a file to `inventory`, with those of its tensors whose names are `wanted`.
template <class Wanted>
void add_safetensors_file(Inventory& inventory, const File& file, Wanted wanted) {
  const std::int64_t size = file.size();
  std::int64_t data_start = safetensors::length_bytes;
  safetensors::Header header = parse_part_of(file, [&] {
    const std::int64_t length = safetensors::parse_header_length(file.read_text(0, std::min(size, data_start)), size);
    data_start += length;
    return safetensors::parse_header(file.read_text(safetensors::length_bytes, length), size - data_start);
  });
  const auto position = narrow<std::uint32_t>(inventory.files.size());
  inventory.files.push_back(identify(file));
  inventory.metadata.attributes.merge(header.attributes);
  for (safetensors::Entry& entry : header.entries) {
    if (!wanted(entry.info.name)) continue;
    StoredTensor& tensor = inventory.tensors.emplace_back();
    tensor.info = std::move(entry.info);
    tensor.file = position;
    tensor.offset = data_start + entry.offset;
  }
}

}  // namespace

Inventory read_safetensors_inventory(const File& file) {
  Inventory inventory;
  inventory.kind = SourceKind::safetensors;
  add_safetensors_file(inventory, file, [](const std::string&) { return true; });
  sort_tensors_of_shards(inventory);
  return inventory;
}

Inventory read_sharded_safetensors_inventory(const File& index) {
  const std::map<std::string, std::string> shard_of = parse_part_of(index, [&] {
    const std::string json = read_shard_index(index);
    const bool is_named_so = index.path().filename().string().find("index") != std::string::npos;
    if (!is_named_so && json.find("weight_map") == std::string::npos) {
      fail(ErrorCode::invalid_argument, "not a checkpoint, but JSON that is no safetensors index");
    }
    return safetensors::parse_index(json);
  });
  std::set<std::string_view> shards;
  for (const auto& [name, shard] : shard_of) shards.insert(shard);

  Inventory inventory;
  inventory.kind = SourceKind::safetensors;
  const std::filesystem::path folder = index.path().parent_path();
  for (const std::string_view shard : shards) {
    add_safetensors_file(inventory, open_shard(folder / shard, FileKind::safetensors, index.caching()),
                         [&](const std::string& name) {
                           const auto listed = shard_of.find(name);
                           return listed == shard_of.end() || listed->second == shard;
                         });
  }
  sort_tensors_of_shards(inventory);
  for (const auto& [name, shard] : shard_of) {
    if (inventory.find_tensor(name)) continue;
    fail_on((folder / shard).string(), ErrorCode::corrupt,
            "the index places tensor \"{}\" here, but the shard lacks it", printable(name));
  }
  return inventory;
}

}  // namespace meshckpt::internal
