#include "storage/sources/keras_source.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "storage/sources/hdf5_source.hpp"
#include "storage/sources/keras_format.hpp"
#include "storage/sources/shard_index.hpp"
#include "storage/sources/zip_format.hpp"

namespace meshckpt::internal {
namespace {

ByteRange locate_keras_weights(const zip::Archive& archive, const std::vector<zip::Member>& members) {
  // Of several members of one name, Keras reads the last.
  const auto weights = std::find_if(members.rbegin(), members.rend(),
                                    [](const zip::Member& member) { return member.name == keras::weights_name; });
  if (weights == members.rend()) {
    fail(ErrorCode::unsupported, "this is a zip archive, but it lacks the {} of a Keras model", keras::weights_name);
  }
  if (weights->is_compressed || weights->is_encrypted) {
    fail(ErrorCode::unsupported,
         "its {} is {}, which is not how Keras writes it: unzip the archive, and name that file", keras::weights_name,
         weights->is_encrypted ? "encrypted" : "compressed");
  }
  return zip::locate(archive, *weights);
}

bool has_variables_of(const Inventory& shard, const std::string& group) {
  const std::string prefix = group + "/";
  const auto tensor =
      std::ranges::partition_point(shard.tensors, [&](const StoredTensor& it) { return it.info.name < prefix; });
  const auto skipped = std::ranges::lower_bound(shard.skipped, prefix);
  return (tensor != shard.tensors.end() && tensor->info.name.starts_with(prefix)) ||
         (skipped != shard.skipped.end() && skipped->starts_with(prefix));
}

void add_keras_shard(Inventory& inventory, Inventory shard) {
  for (StoredTensor& tensor : shard.tensors) {
    tensor.file = narrow<std::uint32_t>(inventory.files.size());
    inventory.tensors.push_back(std::move(tensor));
  }
  inventory.files.push_back(std::move(shard.files.front()));
  inventory.skipped.insert(inventory.skipped.end(), shard.skipped.begin(), shard.skipped.end());
  inventory.metadata.attributes.merge(shard.metadata.attributes);
}

/// The index names groups, not their variables, so only its total shows that one is missing.
void require_total_size(const Inventory& inventory, double total_bytes, const File& index) {
  double bytes = 0;
  for (const StoredTensor& tensor : inventory.tensors) bytes += static_cast<double>(tensor.bytes());
  if (bytes >= total_bytes || !inventory.skipped.empty()) return;
  fail_on(index.path().string(), ErrorCode::corrupt,
          "the shards that it names hold {} of its {} bytes of variables: the save did not finish, or Keras 3.10 left "
          "a shard out of the index (then add it to its group's list)",
          bytes, total_bytes);
}

}  // namespace

Inventory read_keras_archive_inventory(const File& file) {
  const zip::Archive archive{file.size(), [&](ByteRange range) { return file.read_text(range.offset, range.bytes); }};
  const std::vector<zip::Member> members = parse_part_of(file, [&] { return zip::list_members(archive); });
  Inventory inventory =
      read_hdf5_inventory(file, parse_part_of(file, [&] { return locate_keras_weights(archive, members); }));
  for (const zip::Member& member : members) {
    if (!member.name.starts_with(keras::assets_folder) || member.name.ends_with('/')) continue;
    inventory.skipped.push_back(is_utf8(member.name) ? member.name : printable(member.name));
  }
  std::ranges::sort(inventory.skipped);
  return inventory;
}

Inventory read_sharded_keras_inventory(const File& index) {
  const keras::Index listed = parse_part_of(index, [&] { return keras::parse_index(read_shard_index(index)); });
  Inventory inventory;
  inventory.kind = SourceKind::hdf5;
  for (const auto& [name, groups] : listed.groups_by_shard) {
    const File file = open_shard(index.path().parent_path() / name, FileKind::hdf5, index.caching());
    Inventory shard = read_hdf5_inventory(file);
    for (const std::string& group : groups) {
      if (has_variables_of(shard, group)) continue;
      fail_on(file.path().string(), ErrorCode::corrupt,
              "the index places variables of \"{}\" here, but the shard has none", printable(group));
    }
    add_keras_shard(inventory, std::move(shard));
  }
  sort_tensors_of_shards(inventory);
  std::ranges::sort(inventory.skipped);
  require_total_size(inventory, listed.total_bytes, index);
  return inventory;
}

}  // namespace meshckpt::internal
