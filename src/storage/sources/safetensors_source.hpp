#pragma once

#include "storage/format/inventory.hpp"
#include "storage/posix/file.hpp"

namespace meshckpt::internal {

/// The inventory of one safetensors file.
[[nodiscard]] Inventory read_safetensors_inventory(const File& file);

/// The inventory of the shards that an index names. The index decides where a tensor is; one that a shard holds and
/// the index omits counts too, as it does in transformers.
[[nodiscard]] Inventory read_sharded_safetensors_inventory(const File& index);

}  // namespace meshckpt::internal
