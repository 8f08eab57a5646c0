#pragma once

#include <memory>

#include "meshckpt/reader.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

struct ReaderAccess {
  /// A `Reader` over an inventory that lists its tensors. It touches no file until it is asked for stored bytes.
  [[nodiscard]] static Reader over(std::shared_ptr<const Inventory> inventory);
  [[nodiscard]] static const Inventory& inventory_of(const Reader& reader);
};

}  // namespace meshckpt::internal
