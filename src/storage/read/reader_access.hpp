#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "meshckpt/reader.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

struct ReaderAccess {
  /// A `Reader` over an inventory that lists its tensors. It touches no file until it is asked for stored bytes.
  [[nodiscard]] static Reader over(std::shared_ptr<const Inventory> inventory);
  /// Collective, as the constructor. Unless some rank `reads_all_blobs`, `per_rank` and `feeds` must not be called: for
  /// a local step, they need every rank to have the state of all.
  [[nodiscard]] static Reader together(const Mesh& mesh, const std::filesystem::path& path, bool reads_all_blobs);

  [[nodiscard]] static const Inventory& inventory_of(const Reader& reader);
  /// The feed with the lowest id. It reads nothing of the others.
  [[nodiscard]] static Bytes first_feed(const Reader& reader, std::string_view name);
};

}  // namespace meshckpt::internal
