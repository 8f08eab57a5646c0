#include "manager/local/local_bytes.hpp"

#include "comm/channel.hpp"
#include "plan/mail.hpp"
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

std::optional<std::span<const std::byte>> LocalBytes::find(const StoredBlob& blob) const {
  // An empty blob has the offset of the next.
  const auto brought = blob.bytes == 0 ? brought_.end() : brought_.find(blob.offset);
  if (brought != brought_.end()) return brought->second;
  return held_->find(blob);
}

Bytes LocalBytes::read(const StoredBlob& blob) const {
  const auto bytes = find(blob);
  if (!bytes) fail_on(blob.name, ErrorCode::internal, "it has not been brought to this rank");
  return {bytes->begin(), bytes->end()};
}

LocalBytes::ByOffset LocalBytes::read_each(std::span<const StoredBlob> blobs) const {
  ByOffset all;
  for (const StoredBlob& blob : blobs) {
    if (blob.bytes > 0) all.emplace(blob.offset, read(blob));
  }
  return all;
}

void LocalBytes::bring(Channel& channel, std::span<const StoredBlob> blobs) {
  const Mail requests = channel.deliver("ask for local values", [&] {
    std::map<int, std::vector<StoredBlob>> by_holder;
    for (const StoredBlob& blob : blobs) {
      if (!find(blob)) by_holder[common_.holders.of(blob)].push_back(blob);
    }
    return encode_each(std::move(by_holder));
  });
  const Mail answers = channel.deliver("send local values", [&] {
    Mail mail;
    for (const auto& [rank, request] : requests) {
      mail[rank] = wire::encode(read_each(wire::decode<std::vector<StoredBlob>>(request)));
    }
    return mail;
  });
  for (const auto& [holder, answer] : answers) brought_.merge(wire::decode<ByOffset>(answer));
}

void LocalBytes::share(Channel& channel, std::span<const StoredBlob> blobs) {
  bring(channel, channel.is_root() ? blobs : std::span<const StoredBlob>());
  brought_.merge(channel.from_root("share the values", [&] { return read_each(blobs); }));
}

void LocalBytes::bring_all(Channel& channel, std::span<const StoredBlob> all) {
  if (all_blobs_) return;
  share(channel, all);
  all_blobs_ = channel.from_root("list the values", [&] { return std::vector(all.begin(), all.end()); });
}

}  // namespace meshckpt::internal
