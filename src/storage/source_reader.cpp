#include "storage/source_reader.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "base/hash.hpp"
#include "storage/file.hpp"
#include "storage/hdf5_source.hpp"

namespace meshckpt::internal {
namespace {

/// Checks the blocks of spans that lie one after another in memory, as they arrive.
class BlockChecker {
 public:
  BlockChecker(const Inventory& inventory, std::span<const Span> spans, std::span<const std::byte> memory)
      : inventory_(inventory), spans_(spans), memory_(memory) {}

  /// The blocks that end within the first `filled` bytes.
  void check_until(std::int64_t filled) {
    while (!spans_.empty()) {
      const Span& span = spans_.front();
      const std::int64_t bytes = std::min(inventory_.block_bytes, span.bytes() - checked_in_span_);
      if (checked_ + bytes > filled) return;
      check_block(inventory_.tensors[span.tensor], span.begin + checked_in_span_, memory_.subspan(checked_, bytes));
      checked_ += bytes;
      checked_in_span_ += bytes;
      if (checked_in_span_ < span.bytes()) continue;
      checked_in_span_ = 0;
      spans_ = spans_.subspan(1);
    }
  }

 private:
  void check_block(const StoredTensor& stored, std::int64_t begin, std::span<const std::byte> bytes) const {
    const std::int64_t block = begin / inventory_.block_bytes;
    if (checksum(bytes) == inventory_.checksums.at(stored.first_block + block)) return;
    fail_on(stored.info.name, ErrorCode::corrupt, "block {} is damaged: the checksum does not match at byte {} of {}",
            block, stored.offset.value_or(0) + begin, inventory_.files[stored.file].path);
  }

  const Inventory& inventory_;
  std::span<const Span> spans_;
  std::span<const std::byte> memory_;
  std::int64_t checked_ = 0;
  std::int64_t checked_in_span_ = 0;
};

}  // namespace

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
      BlockChecker checker(inventory_, spans.first(count), out);
      bulk_.read(open_->get(inventory_, first.file), offset, out.first(bytes), [&](std::int64_t filled) {
        if (inventory_.kind == SourceKind::checkpoint) checker.check_until(filled);
      });
    } else {
      decode(spans.front(), out.first(bytes));
    }
    out = out.subspan(bytes);
    spans = spans.subspan(count);
  }
}

void SourceReader::decode(const Span& span, std::span<std::byte> out) {
  if (!open_->decoder) open_->decoder.emplace(inventory_);
  open_->decoder->read(span.tensor, span.begin, out);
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
