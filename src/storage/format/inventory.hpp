#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/host_name.hpp"
#include "base/numbers.hpp"
#include "base/wire.hpp"
#include "geometry/shape.hpp"
#include "meshckpt/metadata.hpp"
#include "storage/posix/byte_range.hpp"

namespace meshckpt::internal {

class StoredElsewhere;

enum class SourceKind { checkpoint, safetensors, hdf5, local_step, foreign };

struct StoredFile {
  /// Ready to open.
  std::string path;
  std::int64_t bytes = 0;
  /// Of its first page. In state.h5 that covers the manifest, and so differs from save to save.
  std::uint64_t header_checksum = 0;
  /// As `Inventory::host` sees them.
  std::uint64_t inode = 0;
  std::uint64_t modified_ns = 0;
  /// Of an archive, the part that is an HDF5 file. Tensors' offsets still count from the archive's start.
  std::optional<ByteRange> member = {};

  static auto fields(auto& s) { return std::tie(s.path, s.bytes, s.header_checksum, s.inode, s.modified_ns, s.member); }
};

struct StoredTensor {
  TensorInfo info;
  /// A position in `Inventory::files`.
  std::uint32_t file = 0;
  /// Where its row-major, little-endian bytes start; nothing if HDF5 or Python must decode them.
  std::optional<std::int64_t> offset;
  /// Its path in an HDF5 file, or empty for /state/NAME. In a foreign source, its place in that format's terms.
  std::string dataset;
  /// The position of its first block in `Inventory::checksums`.
  std::int64_t first_block = 0;
  /// Whether a state may lack it under any validation, since earlier releases skipped it.
  bool is_optional = false;

  [[nodiscard]] std::int64_t bytes() const { return element_count(info.shape) * info.element_bytes; }
  [[nodiscard]] std::string dataset_path() const;

  static auto fields(auto& s) { return std::tie(s.info, s.file, s.offset, s.dataset, s.first_block, s.is_optional); }
};

enum class BlobKind { value, per_rank, feed };

/// An encoded value, or the bytes of one `Savable`. Blobs are in the first file, or in `Inventory::values`.
struct StoredBlob {
  std::string name;
  BlobKind kind = BlobKind::value;
  /// The rank or the feed; 0 for a value.
  std::int64_t key = 0;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  std::uint64_t checksum = 0;

  static auto fields(auto& s) { return std::tie(s.name, s.kind, s.key, s.offset, s.bytes, s.checksum); }
};

/// Of sorted blobs.
[[nodiscard]] std::span<const StoredBlob> blobs_named(std::string_view name, std::span<const StoredBlob> blobs);

/// What a source holds, and where. One rank reads it and shares it; `SourceReader` then reads the bytes.
/// Every shape in it has passed `check_shape`, and every extent lies within its file.
struct Inventory {
  SourceKind kind = SourceKind::checkpoint;
  Metadata metadata;
  std::vector<StoredFile> files;
  /// Sorted by name.
  std::vector<StoredTensor> tensors;
  /// Sorted by name, then key.
  std::vector<StoredBlob> blobs;
  /// Whether `blobs` has only the first of each name.
  bool is_abridged = false;
  /// Reads start at a multiple of this within a tensor, and end at one or at the tensor's end.
  std::int64_t block_bytes = mib;
  /// Of every block of a checkpoint, if they were asked for. Other sources have none.
  std::vector<std::uint64_t> checksums;
  /// Datasets that are not tensors, sorted.
  std::vector<std::string> skipped;
  /// Of a foreign source, which is another library's checkpoint: the name of its format, and its encoded values.
  std::string format;
  std::vector<std::byte> values;
  /// Where it was made.
  std::string host = host_name();
  /// For a local step, which has no `files`. Each rank sets its own.
  std::shared_ptr<StoredElsewhere> elsewhere;

  [[nodiscard]] std::optional<std::uint32_t> find_tensor(std::string_view name) const;
  /// All blobs of one name.
  [[nodiscard]] std::span<const StoredBlob> find_blobs(std::string_view name) const { return blobs_named(name, blobs); }

  static auto fields(auto& s) {
    return std::tie(s.kind, s.metadata, s.files, s.tensors, s.blobs, s.is_abridged, s.block_bytes, s.checksums,
                    s.skipped, s.format, s.values, s.host);
  }
};

/// For some tensors, by their positions: an item for each block.
template <class Item>
using ByBlock = std::map<std::uint32_t, std::vector<Item>>;

[[nodiscard]] std::string_view kind_name(SourceKind kind);
/// For a foreign source, its format.
[[nodiscard]] std::string_view kind_name(const Inventory& inventory);
[[nodiscard]] std::string_view kind_name(BlobKind kind);

/// How much of a checkpoint's metadata to read.
enum class Detail {
  summary,    ///< Metadata, files and blobs.
  listing,    ///< Tensors too.
  checksums,  ///< All that is needed to read tensors.
};

template <>
struct wire::Fields<Metadata> {
  static auto of(auto& s) { return std::tie(s.format_version, s.step, s.time, s.ranks, s.metrics, s.attributes); }
};

template <>
struct wire::Fields<TensorInfo> {
  static auto of(auto& s) {
    return std::tie(s.name, s.shape, s.dtype, s.dtype_name, s.element_bytes, s.original_dtype, s.annotations);
  }
};

}  // namespace meshckpt::internal
