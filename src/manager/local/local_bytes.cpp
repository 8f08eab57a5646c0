#include "manager/local/local_bytes.hpp"

#include "storage/read/source_reader.hpp"

namespace meshckpt::internal {

LocalBytes::LocalBytes(std::shared_ptr<const HeldBlocks> held, Common common)
    : held_(std::move(held)),
      common_(std::move(common)),
      shared_files_(common_.shared_step ? std::make_shared<ListedFiles>(*common_.shared_step) : nullptr) {}

void LocalBytes::read(std::span<const Span> spans, std::span<const std::uint64_t> checksums,
                      std::span<std::byte> out) const {
  for (const Span& span : spans) {
    for (std::int64_t at = span.begin; at < span.end; at += common_.block_bytes) {
      const Span block{span.tensor, at, std::min(at + common_.block_bytes, span.end)};
      const std::span<const std::uint64_t> expected = checksums.first(checksums.empty() ? 0 : 1);
      read_block(block, expected, out.first(block.bytes()));
      checksums = checksums.subspan(expected.size());
      out = out.subspan(block.bytes());
    }
  }
}

void LocalBytes::read_block(const Span& block, std::span<const std::uint64_t> expected,
                            std::span<std::byte> out) const {
  if (held_->read(block.tensor, block.begin, expected.empty() ? std::nullopt : std::optional(expected[0]), out)) return;
  if (expected.empty()) {
    fail(ErrorCode::unsupported, "this part of a local step is not on host {}, so only a restore can read it",
         host_name());
  }
  try {
    if (!common_.shared_step) fail(ErrorCode::corrupt, "a file on host {} changed while it was read", host_name());
    SourceReader(*common_.shared_step, shared_files_, true).read({&block, 1}, expected, out);
  } catch (const Error&) {
    has_failed_ = true;
    throw;
  }
}

Bytes LocalBytes::read(const StoredBlob& blob) const {
  const auto first = common_.blob_bytes.begin() + blob.offset;
  return {first, first + blob.bytes};
}

}  // namespace meshckpt::internal
