#include "storage/format/inventory.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "storage/format/format.hpp"

namespace meshckpt::internal {

std::string StoredTensor::dataset_path() const {
  return dataset.empty() ? format::plain_dataset_path(info.name) : dataset;
}

std::optional<std::uint32_t> Inventory::find_tensor(std::string_view name) const {
  const auto found = std::partition_point(tensors.begin(), tensors.end(),
                                          [&](const StoredTensor& tensor) { return tensor.info.name < name; });
  if (found == tensors.end() || found->info.name != name) return std::nullopt;
  return static_cast<std::uint32_t>(found - tensors.begin());
}

std::span<const StoredBlob> blobs_named(std::string_view name, std::span<const StoredBlob> blobs) {
  const auto first =
      std::partition_point(blobs.begin(), blobs.end(), [&](const StoredBlob& blob) { return blob.name < name; });
  const auto last = std::partition_point(first, blobs.end(), [&](const StoredBlob& blob) { return blob.name == name; });
  return {first, last};
}

std::string_view kind_name(SourceKind kind) {
  switch (kind) {
    case SourceKind::checkpoint:
      return "checkpoint";
    case SourceKind::safetensors:
      return "safetensors";
    case SourceKind::hdf5:
      return "hdf5";
    case SourceKind::local_step:
      return "local step";
    case SourceKind::foreign:
      return "foreign";
  }
  fail(ErrorCode::internal, "there is no such kind of source");
}

std::string_view kind_name(const Inventory& inventory) {
  return inventory.kind == SourceKind::foreign ? inventory.format : kind_name(inventory.kind);
}

std::string_view kind_name(BlobKind kind) {
  if (kind == BlobKind::value) return "value";
  return kind == BlobKind::per_rank ? "per_rank" : "feed";
}

}  // namespace meshckpt::internal
