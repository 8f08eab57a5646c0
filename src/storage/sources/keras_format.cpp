#include "storage/sources/keras_format.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "storage/sources/json_walk.hpp"
#include "storage/sources/shard_index.hpp"

namespace meshckpt::internal::keras {

bool is_member_name(std::string_view name) {
  return name == "metadata.json" || name == "config.json" || name == weights_name || name.starts_with(assets_folder);
}

Index parse_index(std::string_view json) {
  Index index;
  bool has_map = false;
  std::set<std::string> without_shard;
  walk_json(json, "the index", [&](JsonPath path, const JsonItem& item) {
    if (path.size() == 2 && path[0] == "metadata" && path[1] == "total_size") index.total_bytes = item.number;
    if (path.empty() || path[0] != "weight_map") return;
    if (path.size() == 1) has_map = item.kind == JsonItem::Kind::object;
    if (path.size() == 1 || !has_map) return;
    // A group has one shard, or a list of them.
    const std::string& group = path[1];
    if (path.size() == 2 && item.kind == JsonItem::Kind::array) {
      without_shard.insert(group);
      return;
    }
    index.groups_by_shard[checked_shard_path(group, item)].insert(group.substr(group.starts_with('/') ? 1 : 0));
    without_shard.erase(group);
  });
  if (!has_map) fail(ErrorCode::corrupt, "not an index of Keras's shards: it has no \"weight_map\" object");
  if (!without_shard.empty()) {
    fail(ErrorCode::corrupt, "the index names no shard for \"{}\"", printable(*without_shard.begin()));
  }
  return index;
}

}  // namespace meshckpt::internal::keras
