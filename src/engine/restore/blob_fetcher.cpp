#include "engine/restore/blob_fetcher.hpp"

#include <algorithm>

namespace meshckpt::internal {

void BlobFetcher::fetch(Channel& channel) {
  if (listing_.inventory->blobs.empty()) return;
  for (Want& want : wants_.single) want.rank = channel.rank();
  channel.together("ask for the values", [&] {
    channel.merge_to_root(wants_, [](Wants& lower, const Wants& higher) {
      lower.single.insert(lower.single.end(), higher.single.begin(), higher.single.end());
      for (const auto& [entry, is_wanted] : higher.whole) lower.whole[entry] |= is_wanted;
    });
  });
  std::vector<Records> records_by_rank;
  shared_ = channel.from_root("read the values", [&] { return answer(channel, records_by_rank); });
  own_records_ = channel.deal(records_by_rank);
}

BlobFetcher::Shared BlobFetcher::answer(Channel& channel, std::vector<Records>& records_by_rank) {
  const std::vector<StoredBlob>& all = listing_.all_blobs;
  const auto blobs_of = [&](std::uint32_t entry) { return blobs_named(listing_.inventory->blobs[entry].name, all); };
  records_by_rank.resize(channel.size());
  std::vector<bool> is_claimed(all.size());
  for (const auto& [rank, entry, key] : wants_.single) {
    const std::span<const StoredBlob> blobs = blobs_of(entry);
    const auto blob = std::ranges::lower_bound(blobs, key, {}, &StoredBlob::key);
    if (blob == blobs.end() || blob->key != key) continue;
    records_by_rank[rank].emplace(std::pair(entry, key), *blob);
    is_claimed[&*blob - all.data()] = true;
  }
  Shared shared;
  for (std::uint32_t entry = 0; entry < listing_.inventory->blobs.size(); ++entry) {
    const auto whole = wants_.whole.find(entry);
    for (const StoredBlob& blob : blobs_of(entry)) {
      if (whole == wants_.whole.end()) {
        if (!is_claimed[&blob - all.data()]) shared.unclaimed.emplace(entry, blob.key);
      } else if (whole->second) {
        shared.whole[entry].emplace(blob.key, reader_.read(blob));
        channel.note_progress();
      }
    }
  }
  return shared;
}

std::optional<Bytes> BlobFetcher::read(const StoredBlob& entry, std::int64_t key) {
  const auto found = own_records_.find({number_of(entry), key});
  return found == own_records_.end() ? std::nullopt : std::optional(reader_.read(found->second));
}

std::optional<std::int64_t> BlobFetcher::unclaimed(const StoredBlob& entry) const {
  const auto found = shared_.unclaimed.find(number_of(entry));
  return found == shared_.unclaimed.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace meshckpt::internal
