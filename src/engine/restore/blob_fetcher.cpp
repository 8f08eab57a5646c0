#include "engine/restore/blob_fetcher.hpp"

#include <algorithm>
#include <iterator>

#include "storage/format/stored_elsewhere.hpp"

namespace meshckpt::internal {

void BlobFetcher::fetch(Channel& channel) {
  if (listing_.inventory->blobs.empty()) return;
  for (Want& want : wants_.single) want.rank = channel.rank();
  std::vector<Records> records_by_rank;
  channel.together("ask for the values", [&] {
    channel.merge_to_root(wants_, [](Wants& lower, const Wants& higher) {
      lower.single.insert(lower.single.end(), higher.single.begin(), higher.single.end());
      for (const auto& [entry, is_wanted] : higher.whole) lower.whole[entry] |= is_wanted;
    });
    if (channel.is_root()) records_by_rank = answer_singles(channel.size());
  });
  const Phase phase(channel.watch(), "fetch the values");
  own_records_ = channel.deal(records_by_rank);
  if (const auto& elsewhere = listing_.inventory->elsewhere)
    elsewhere->bring(channel, records_to_read(channel.is_root()));
  shared_ = channel.from_root("read the values", [&] {
    read_wholes(channel);
    return std::move(shared_);
  });
}

std::span<const StoredBlob> BlobFetcher::all_records_of(std::uint32_t entry) const {
  return blobs_named(listing_.inventory->blobs[entry].name, listing_.all_blobs);
}

std::vector<BlobFetcher::Records> BlobFetcher::answer_singles(int ranks) {
  const std::vector<StoredBlob>& all = listing_.all_blobs;
  std::vector<Records> records_by_rank(ranks);
  std::vector<bool> is_claimed(all.size());
  for (const auto& [rank, entry, key] : wants_.single) {
    const std::span<const StoredBlob> blobs = all_records_of(entry);
    const auto blob = std::ranges::lower_bound(blobs, key, {}, &StoredBlob::key);
    if (blob == blobs.end() || blob->key != key) continue;
    records_by_rank[rank].emplace(std::pair(entry, key), *blob);
    is_claimed[&*blob - all.data()] = true;
  }
  for (std::uint32_t entry = 0; entry < listing_.inventory->blobs.size(); ++entry) {
    if (wants_.whole.contains(entry)) continue;
    for (const StoredBlob& blob : all_records_of(entry)) {
      if (!is_claimed[&blob - all.data()]) shared_.unclaimed.emplace(entry, blob.key);
    }
  }
  return records_by_rank;
}

void BlobFetcher::read_wholes(Channel& channel) {
  for (const auto& [entry, is_wanted] : wants_.whole) {
    if (!is_wanted) continue;
    for (const StoredBlob& blob : all_records_of(entry)) {
      shared_.whole[entry].emplace(blob.key, reader_.read(blob));
      channel.note_progress();
    }
  }
}

std::vector<StoredBlob> BlobFetcher::records_to_read(bool is_root) const {
  std::vector<StoredBlob> records;
  for (const auto& [place, record] : own_records_) records.push_back(record);
  for (const auto& [entry, is_wanted] : wants_.whole) {
    if (is_root && is_wanted) std::ranges::copy(all_records_of(entry), std::back_inserter(records));
  }
  return records;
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
