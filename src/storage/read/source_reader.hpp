#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "meshckpt/value.hpp"
#include "plan/plan.hpp"
#include "storage/format/inventory.hpp"
#include "storage/read/bulk_reader.hpp"
#include "storage/sources/listed_files.hpp"

namespace meshckpt::internal {

class Hdf5Decoder;

/// Local. Reads the bytes that an inventory lists, and checks them where there are checksums.
/// Files are opened as they are needed, as `ListedFiles`. The inventory must outlive the reader.
class SourceReader {
 public:
  explicit SourceReader(const Inventory& inventory, bool direct_io = true);
  /// Shares `files` with the readers of other threads. Tensors that HDF5 must decode are for one reader alone.
  SourceReader(const Inventory& inventory, std::shared_ptr<ListedFiles> files, bool direct_io);
  ~SourceReader();
  SourceReader(const SourceReader&) = delete;
  SourceReader& operator=(const SourceReader&) = delete;

  /// Fills `out` with a tensor's stored bytes from `begin`. The range must be whole blocks.
  /// Damage throws `corrupt`, with the tensor as its subject.
  void read(std::uint32_t tensor, std::int64_t begin, std::span<std::byte> out);
  /// The same for several ranges, one after another in `out`, whose blocks have these checksums in a checkpoint.
  /// Those that are adjacent in a file are read together.
  void read(std::span<const Span> spans, std::span<const std::uint64_t> checksums, std::span<std::byte> out);

  [[nodiscard]] Bytes read(const StoredBlob& blob);

 private:
  void read_foreign(const Span& span, std::span<std::byte> out);
  void decode(const Span& span, std::span<std::byte> out);

  const Inventory& inventory_;
  std::shared_ptr<ListedFiles> files_;
  /// Over the last file that needed one.
  std::unique_ptr<Hdf5Decoder> decoder_;
  BulkReader bulk_;
};

/// Whether the caller's thread must do all the reading. HDF5 is not thread-safe, and the caller may be using it too.
/// A foreign format that is decoded keeps its last chunks for the next read.
[[nodiscard]] bool is_decoded_on_one_thread(const Inventory& inventory);

/// Those of a span's blocks, among the checksums of `all` blocks. None if there are none.
[[nodiscard]] std::span<const std::uint64_t> checksums_of(const Span& span, const Inventory& inventory,
                                                          std::span<const std::uint64_t> all);

/// Local. A stored value, unless it is too large to be worth showing or decoding.
[[nodiscard]] std::optional<Value> read_small_value(SourceReader& reader, const StoredBlob& blob);

}  // namespace meshckpt::internal
