#pragma once

#include "storage/format/inventory.hpp"
#include "storage/posix/file.hpp"

namespace meshckpt::internal {

/// Local. The inventory of the HDF5 file within a .keras archive, which is read in place. Its assets are skipped.
[[nodiscard]] Inventory read_keras_archive_inventory(const File& file);

/// Local. The inventory of all that is in the HDF5 shards that an index names.
[[nodiscard]] Inventory read_sharded_keras_inventory(const File& index);

}  // namespace meshckpt::internal
