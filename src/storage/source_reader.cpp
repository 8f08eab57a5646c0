#include "storage/source_reader.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "base/hash.hpp"
#include "storage/file.hpp"
#include "storage/hdf5_source.hpp"

namespace meshckpt::internal {

struct SourceReader::OpenFiles {
  /// Far below the usual limit on descriptors, however many files a source has.
  static constexpr std::size_t most = 64;
  std::map<std::uint32_t, File> files;
  std::optional<Hdf5Decoder> decoder;

  const File& get(const Inventory& inventory, std::uint32_t file) {
    if (const auto found = files.find(file); found != files.end()) return found->second;
    if (files.size() == most) files.erase(files.begin());
    return files.emplace(file, open_when_visible(File::open_to_read, inventory.files[file].path)).first->second;
  }
};

SourceReader::SourceReader(const Inventory& inventory) : inventory_(inventory), open_(std::make_unique<OpenFiles>()) {}

SourceReader::~SourceReader() = default;

void SourceReader::read(std::uint32_t tensor, std::int64_t begin, std::span<std::byte> out) {
  const StoredTensor& stored = inventory_.tensors[tensor];
  if (out.empty()) return;
  if (!stored.offset) {
    if (!open_->decoder) open_->decoder.emplace(inventory_);
    return open_->decoder->read(tensor, begin, out);
  }
  const File& file = open_->get(inventory_, stored.file);
  if (inventory_.kind != SourceKind::checkpoint) {
    file.read(*stored.offset + begin, out);
    return;
  }
  // A little at a time, so that the bytes are still in the CPU's cache when they are hashed.
  const std::int64_t block_bytes = inventory_.block_bytes;
  const std::int64_t read_bytes = std::max(block_bytes, mib);
  for (std::int64_t at = 0; at < std::ssize(out); at += block_bytes) {
    const std::int64_t left = std::ssize(out) - at;
    if (at % read_bytes == 0) file.read(*stored.offset + begin + at, out.subspan(at, std::min(read_bytes, left)));
    const std::int64_t block = (begin + at) / block_bytes;
    if (checksum(out.subspan(at, std::min(block_bytes, left))) != inventory_.checksums.at(stored.first_block + block)) {
      fail_on(stored.info.name, ErrorCode::corrupt, "block {} is damaged: the checksum does not match at byte {} of {}",
              block, *stored.offset + begin + at, file.path().string());
    }
  }
}

void SourceReader::prefetch(std::uint32_t tensor, std::int64_t begin, std::int64_t bytes) {
  const StoredTensor& stored = inventory_.tensors[tensor];
  if (stored.offset) open_->get(inventory_, stored.file).prefetch(*stored.offset + begin, bytes);
}

Bytes SourceReader::read(const StoredBlob& blob) {
  const File& file = open_->get(inventory_, 0);
  Bytes bytes(blob.bytes);
  file.read(blob.offset, bytes);
  if (checksum(bytes) != blob.checksum) {
    fail_on(blob.name, ErrorCode::corrupt, "it is damaged: the checksum does not match at byte {} of {}", blob.offset,
            file.path().string());
  }
  return bytes;
}

}  // namespace meshckpt::internal
