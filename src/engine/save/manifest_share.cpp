#include "engine/save/manifest_share.hpp"

#include <utility>

#include "engine/save/listers.hpp"

namespace meshckpt::internal {

// The manifest has one checksum, so that goes from lister to lister. With it goes the text past the last alignment.
ManifestShare share_manifest(Channel& channel, const BlobLayout& blobs, std::span<const std::int64_t> part_bytes,
                             std::int64_t offset, std::int64_t alignment) {
  constexpr std::string_view name = "list the values";
  const Phase phase(channel.watch(), name);
  const bool is_shared = Listers(channel, blobs.ranks_per_lister).are_several();
  ManifestShare share;
  std::pair<std::int64_t, DocumentEnd> passed(offset, {});
  std::string records;
  FirstFailure failure;
  failure.attempt([&] {
    if (channel.is_root()) passed.second.text = manifest_opening(blobs.metadata, part_bytes);
    records = manifest_records(blobs.records, !channel.is_root());
  });
  channel.relay(passed, blobs.ranks_per_lister, [&] {
    failure.attempt([&] {
      auto& [start, text] = passed.second;
      text += records;
      if (!is_shared) return;
      share.offset = passed.first + start.bytes();
      share.text = text.substr(0, text.size() / alignment * alignment);
      text.erase(0, share.text.size());
      start.add(std::as_bytes(std::span(share.text)));
    });
  });
  channel.agree(name, failure.error());
  if (channel.is_root())
    share.end = {std::move(passed.second.start), std::move(passed.second.text.append(manifest_closing))};
  return share;
}

}  // namespace meshckpt::internal
