#include "storage/read/source_reader.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "storage/format/stored_elsewhere.hpp"
#include "storage/posix/file.hpp"
#include "storage/sources/foreign_source.hpp"
#include "storage/sources/hdf5_source.hpp"

namespace meshckpt::internal {
namespace {

/// Checks the blocks of spans that lie one after another in memory, as they arrive.
class BlockChecker {
 public:
  BlockChecker(const Inventory& inventory, std::span<const Span> spans, std::span<const std::uint64_t> checksums,
               std::span<const std::byte> memory)
      : inventory_(inventory), spans_(spans), checksums_(checksums), memory_(memory) {}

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
  void check_block(const StoredTensor& stored, std::int64_t begin, std::span<const std::byte> bytes) {
    const std::int64_t block = begin / inventory_.block_bytes;
    if (checksums_.empty()) fail_on(stored.info.name, ErrorCode::internal, "block {} came without a checksum", block);
    if (checksum(bytes) == std::exchange(checksums_, checksums_.subspan(1)).front()) return;
    fail_on(stored.info.name, ErrorCode::corrupt, "block {} is damaged: the checksum does not match at byte {} of {}",
            block, stored.offset.value_or(0) + begin, inventory_.files[stored.file].path);
  }

  const Inventory& inventory_;
  std::span<const Span> spans_;
  std::span<const std::uint64_t> checksums_;
  std::span<const std::byte> memory_;
  std::int64_t checked_ = 0;
  std::int64_t checked_in_span_ = 0;
};

}  // namespace

SourceReader::SourceReader(const Inventory& inventory, bool direct_io)
    : SourceReader(inventory, std::make_shared<ListedFiles>(inventory), direct_io) {}

SourceReader::SourceReader(const Inventory& inventory, std::shared_ptr<ListedFiles> files, bool direct_io)
    : inventory_(inventory), files_(std::move(files)), bulk_(direct_io) {}

SourceReader::~SourceReader() = default;

void SourceReader::read_foreign(const Span& span, std::span<std::byte> out) {
  const auto read_file = [&](std::uint32_t number, std::int64_t offset, std::span<std::byte> into) {
    files_->read(number, [&](const File& file) { bulk_.read(file, offset, into, [](std::int64_t) {}); });
  };
  const StoredTensor& tensor = inventory_.tensors[span.tensor];
  const std::int64_t width = tensor.info.element_bytes;
  for (const Box& box : boxes_of_flat_range(tensor.info.shape, span.begin / width, span.end / width)) {
    files_->foreign_tensors().read(tensor, box, out.first(box.size() * width), {&inventory_.files, read_file});
    out = out.subspan(box.size() * width);
  }
}

void SourceReader::read(std::uint32_t tensor, std::int64_t begin, std::span<std::byte> out) {
  const Span span{tensor, begin, begin + std::ssize(out)};
  if (!out.empty()) read({&span, 1}, checksums_of(span, inventory_, inventory_.checksums), out);
}

void SourceReader::read(std::span<const Span> spans, std::span<const std::uint64_t> checksums,
                        std::span<std::byte> out) {
  if (inventory_.elsewhere) return inventory_.elsewhere->read(spans, checksums, out);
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
      files_->read(first.file, [&](const File& file) {
        BlockChecker checker(inventory_, spans.first(count), checksums, out);
        bulk_.read(file, offset, out.first(bytes), [&](std::int64_t filled) {
          if (inventory_.kind == SourceKind::checkpoint) checker.check_until(filled);
        });
      });
    } else if (inventory_.kind == SourceKind::foreign) {
      read_foreign(spans.front(), out.first(bytes));
    } else {
      decode(spans.front(), out.first(bytes));
    }
    out = out.subspan(bytes);
    for (const Span& done : spans.first(count)) {
      checksums = checksums.subspan(std::min(ceil_div(done.bytes(), inventory_.block_bytes), std::ssize(checksums)));
    }
    spans = spans.subspan(count);
  }
}

void SourceReader::decode(const Span& span, std::span<std::byte> out) {
  const std::uint32_t number = inventory_.tensors[span.tensor].file;
  files_->share(number, [&](const std::shared_ptr<const File>& file) {
    // It is kept only when its file is.
    std::unique_ptr<Hdf5Decoder> decoder = std::move(decoder_);
    if (!decoder || !decoder->reads_from(*file)) decoder = std::make_unique<Hdf5Decoder>(inventory_, number, file);
    decoder->read(span.tensor, span.begin, out);
    if (file->caching() == Caching::allowed) decoder_ = std::move(decoder);
  });
}

Bytes SourceReader::read(const StoredBlob& blob) {
  if (inventory_.elsewhere) return inventory_.elsewhere->read(blob);
  if (inventory_.kind == SourceKind::foreign) {
    const std::span<const std::byte> held = std::span(inventory_.values).subspan(blob.offset, blob.bytes);
    return {held.begin(), held.end()};
  }
  Bytes bytes(blob.bytes);
  files_->read(0, [&](const File& file) {
    file.read(blob.offset, bytes);
    if (checksum(bytes) == blob.checksum) return;
    fail_on(blob.name, ErrorCode::corrupt, "it is damaged: the checksum does not match at byte {} of {}", blob.offset,
            file.path().string());
  });
  return bytes;
}

bool is_decoded_on_one_thread(const Inventory& inventory) {
  if (inventory.kind == SourceKind::foreign) return foreign_format(inventory.format).is_decoded;
  return std::ranges::any_of(inventory.tensors, [](const StoredTensor& it) { return !it.offset && it.bytes() > 0; });
}

std::span<const std::uint64_t> checksums_of(const Span& span, const Inventory& inventory,
                                            std::span<const std::uint64_t> all) {
  if (all.empty()) return {};
  return all.subspan(inventory.tensors[span.tensor].first_block + span.begin / inventory.block_bytes,
                     ceil_div(span.bytes(), inventory.block_bytes));
}

std::optional<Value> read_small_value(SourceReader& reader, const StoredBlob& blob) {
  // A decoded value can take a hundred times the memory of its bytes.
  if (blob.kind != BlobKind::value || blob.bytes > mib) return std::nullopt;
  return Value::decode(reader.read(blob));
}

}  // namespace meshckpt::internal
