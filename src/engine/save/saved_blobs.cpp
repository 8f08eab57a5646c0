#include "engine/save/saved_blobs.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/hash.hpp"
#include "comm/bundles.hpp"
#include "engine/save/listers.hpp"

namespace meshckpt::internal {
namespace {

/// What a lister tells each of its ranks.
struct BlobOrders {
  std::vector<std::uint32_t> wanted;
  BundlePlace place;

  static auto fields(auto& s) { return std::tie(s.wanted, s.place); }
};

struct BlobOffers {
  std::vector<BlobOffer> blobs;
  Metrics metrics;
  Attributes attributes;

  static auto fields(auto& s) { return std::tie(s.blobs, s.metrics, s.attributes); }
};

void merge_all_offers(BlobOffers& lower, BlobOffers higher) {
  merge_offers(lower.blobs, std::move(higher.blobs));
  lower.metrics.merge(higher.metrics);
  lower.attributes.merge(higher.attributes);
}

/// Collective. A lister gets the offers of its ranks, and rank 0 the metrics and attributes of all.
BlobOffers compare_offers(Channel& channel, const Listers& listers, const std::vector<CapturedBlob>& captured,
                          const SaveOptions& options, const Plan& plan) {
  BlobOffers offers{{}, options.metrics, options.attributes};
  channel.together("compare the ranks' values", [&] {
    for (std::uint32_t number = 0; number < captured.size(); ++number) {
      offers.blobs.push_back({captured[number].record, channel.rank(), number});
    }
    channel.merge_up(offers, merge_all_offers, listers.include_this_rank());
    if (!listers.include_this_rank()) offers = {};
    require_one_kind_per_name(offers.blobs, plan);
  });
  if (!listers.are_several()) return offers;
  std::vector<BlobOffer> own = std::exchange(offers.blobs, firsts_of(offers.blobs));
  channel.together("compare the listers' names", [&] {
    channel.merge_to_root(offers, merge_all_offers);
    if (channel.is_root()) require_one_kind_per_name(offers.blobs, plan);
  });
  offers.blobs = std::move(own);
  return offers;
}

/// On a lister, with the others. Sets the offsets of `offers` and the size of `layout`, and returns its ranks' orders.
std::vector<BlobOrders> place_offers(Channel& channel, int ranks, std::int64_t alignment,
                                     std::vector<BlobOffer>& offers, BlobLayout& layout) {
  std::vector<BlobOrders> orders(ranks);
  std::vector<std::int64_t> bytes(ranks);
  for (auto& [blob, rank, number] : offers) {
    const int own = rank - channel.rank();
    orders[own].wanted.push_back(number);
    blob.offset = std::exchange(bytes[own], bytes[own] + blob.bytes);
  }
  const Bundles bundles = place_bundles(bytes, alignment, true);
  std::int64_t start = 0;
  channel.relay(layout.total_bytes, layout.ranks_per_lister,
                [&] { start = std::exchange(layout.total_bytes, layout.total_bytes + bundles.bytes); });
  for (int own = 0; own < ranks; ++own)
    orders[own].place = {bundles.places[own].keeps, start + bundles.places[own].offset};
  for (auto& [blob, rank, number] : offers) blob.offset += orders[rank - channel.rank()].place.offset;
  return orders;
}

}  // namespace

std::vector<CapturedBlob> capture_blobs(const StateEntries& state, Channel& channel) {
  std::vector<CapturedBlob> blobs;
  const auto add = [&](const std::string& name, BlobKind kind, std::int64_t key, const auto& take) {
    Bytes bytes = run_callback(channel.watch(), name, take);
    blobs.push_back({{name, kind, key, 0, std::ssize(bytes), checksum(bytes)}, std::move(bytes)});
  };
  // One variable may have thousands of names, as the settings of an optimizer's group do.
  std::unordered_map<ValuePointer, std::size_t> encoded_at;
  for (const auto& value : state.values) {
    const auto* pointer = std::get_if<ValuePointer>(&value.second);
    const std::size_t first = pointer ? encoded_at.try_emplace(*pointer, blobs.size()).first->second : blobs.size();
    if (first < blobs.size()) {
      blobs.emplace_back(blobs[first]).record.name = value.first;
      continue;
    }
    add(value.first, BlobKind::value, 0, [&] { return load_value(value.second).encode(); });
  }
  for (const auto& object : state.per_rank) {
    add(object.first, BlobKind::per_rank, channel.rank(), [&] { return object.second->get_state(); });
  }
  for (const auto& [name, feeds] : state.feeds) {
    for (const auto& feed : feeds) add(name, BlobKind::feed, feed.first, [&] { return feed.second->get_state(); });
  }
  std::sort(blobs.begin(), blobs.end(),
            [](const CapturedBlob& a, const CapturedBlob& b) { return blob_order(a.record) < blob_order(b.record); });
  return blobs;
}

BlobLayout lay_out_blobs(Channel& channel, std::vector<CapturedBlob> captured, const BlobRules& rules) {
  const Phase phase(channel.watch(), "pool the ranks' values");
  Listers listers(channel, rules.ranks_per_lister);
  BlobOffers offers = compare_offers(channel, listers, captured, rules.options, rules.plan);
  BlobLayout layout{.metadata = {.step = rules.options.step,
                                 .ranks = channel.size(),
                                 .metrics = std::move(offers.metrics),
                                 .attributes = std::move(offers.attributes)},
                    .ranks_per_lister = rules.ranks_per_lister};
  std::vector<BlobOffer> kept = listers.drop_repeats(std::move(offers.blobs));
  std::vector<BlobOrders> all_orders;
  if (listers.include_this_rank())
    all_orders = place_offers(channel, listers.own_ranks(), rules.alignment, kept, layout);

  const BlobOrders orders = channel.deal_down(all_orders, listers.include_this_rank());
  Bytes own;
  for (const std::uint32_t number : orders.wanted) {
    const Bytes bytes = std::move(captured[number].bytes);
    own.insert(own.end(), bytes.begin(), bytes.end());
  }
  layout.own_offset = orders.place.offset;
  layout.own_bytes = channel.pass_up(std::move(own), orders.place.keeps);
  for (BlobOffer& offer : listers.sort(std::move(kept))) layout.records.push_back(std::move(offer.record));
  return layout;
}

}  // namespace meshckpt::internal
