#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "storage/format/inventory.hpp"
#include "storage/posix/file.hpp"

namespace meshckpt::internal {

/// Local. Lists a plain HDF5 file: each dataset of numbers is a tensor, named by its path without the first "/".
/// Other datasets, and all that would lead outside the file, are listed in `Inventory::skipped`.
/// With `member`, the HDF5 file is that part of an archive.
[[nodiscard]] Inventory read_hdf5_inventory(const File& file, std::optional<ByteRange> member = {});

/// Local. Reads the tensors that have no `offset`: chunked, compressed, compact or big-endian datasets.
/// It reads those of one file, and the inventory must outlive it.
class Hdf5Decoder {
 public:
  Hdf5Decoder(const Inventory& inventory, std::uint32_t number, std::shared_ptr<const File> file);
  ~Hdf5Decoder();
  Hdf5Decoder(const Hdf5Decoder&) = delete;
  Hdf5Decoder& operator=(const Hdf5Decoder&) = delete;

  [[nodiscard]] bool reads_from(const File& file) const { return file_.get() == &file; }

  /// Fills `out` with a tensor's row-major, little-endian bytes from `begin`. The range must be whole elements.
  /// Ranges of one tensor that come in ascending order share the chunks that have been decompressed.
  void read(std::uint32_t tensor, std::int64_t begin, std::span<std::byte> out);

 private:
  struct OpenDataset;
  const Inventory& inventory_;
  std::shared_ptr<const File> file_;
  std::unique_ptr<OpenDataset> open_;
};

}  // namespace meshckpt::internal
