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

SourceReader::SourceReader(const Inventory& inventory, bool direct_io)
    : inventory_(inventory), open_(std::make_unique<OpenFiles>()), bulk_(direct_io) {}

SourceReader::~SourceReader() = default;

void SourceReader::read(std::uint32_t tensor, std::int64_t begin, std::span<std::byte> out) {
  const Span span{tensor, begin, begin + std::ssize(out)};
  if (!out.empty()) read({&span, 1}, out);
}

void SourceReader::read(std::span<const Span> spans, std::span<std::byte> out) {
  while (!spans.empty()) {
    const StoredTensor& first = inventory_.tensors[spans.front().tensor];
    std::size_t count = 1;
    std::int64_t bytes = spans.front().bytes();
    if (first.offset) {
      const std::int64_t offset = *first.offset + spans.front().begin;
      for (; count < spans.size(); bytes += spans[count++].bytes()) {
        const StoredTensor& next = inventory_.tensors[spans[count].tensor];
        if (next.file != first.file || next.offset != offset + bytes - spans[count].begin) break;
      }
      bulk_.read(open_->get(inventory_, first.file), offset, out.first(bytes));
    } else {
      decode(spans.front(), out.first(bytes));
    }
    for (const Span& span : spans.first(count)) {
      if (inventory_.kind == SourceKind::checkpoint) verify(span, out.first(span.bytes()));
      out = out.subspan(span.bytes());
    }
    spans = spans.subspan(count);
  }
}

void SourceReader::decode(const Span& span, std::span<std::byte> out) {
  if (!open_->decoder) open_->decoder.emplace(inventory_);
  open_->decoder->read(span.tensor, span.begin, out);
}

void SourceReader::verify(const Span& span, std::span<const std::byte> bytes) const {
  const StoredTensor& stored = inventory_.tensors[span.tensor];
  for (std::int64_t at = span.begin; at < span.end; at += inventory_.block_bytes) {
    const std::int64_t block = at / inventory_.block_bytes;
    const auto block_bytes = bytes.subspan(at - span.begin, std::min(inventory_.block_bytes, span.end - at));
    if (checksum(block_bytes) == inventory_.checksums.at(stored.first_block + block)) continue;
    fail_on(stored.info.name, ErrorCode::corrupt, "block {} is damaged: the checksum does not match at byte {} of {}",
            block, stored.offset.value_or(0) + at, inventory_.files[stored.file].path);
  }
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
