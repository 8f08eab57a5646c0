#include "engine/save/saved_blobs.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/hash.hpp"
#include "base/merge_sorted.hpp"
#include "comm/bundles.hpp"

namespace meshckpt::internal {
namespace {

struct BlobOffer {
  StoredBlob record;
  int rank = 0;
  /// Counts that rank's blobs.
  std::uint32_t number = 0;

  static auto fields(auto& s) { return std::tie(s.record, s.rank, s.number); }
};

/// What rank 0 tells a rank.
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

auto blob_order(const StoredBlob& blob) {
  return std::tie(blob.name, blob.kind, blob.key);
}

std::string_view kind_in_words(BlobKind kind) {
  if (kind == BlobKind::value) return "a value";
  return kind == BlobKind::per_rank ? "per-rank state" : "a feed";
}

void require_equal_blobs(const BlobOffer& lower, const BlobOffer& higher) {
  const StoredBlob& blob = lower.record;
  if (blob.checksum == higher.record.checksum && blob.bytes == higher.record.bytes) return;
  if (blob.kind == BlobKind::feed) {
    fail_on(blob.name, ErrorCode::invalid_argument,
            "the ranks disagree: rank {} and rank {} share feed {}, but are at different places in it", lower.rank,
            higher.rank, blob.key);
  }
  fail_on(blob.name, ErrorCode::invalid_argument,
          "the ranks disagree: rank {} and rank {} have different values; if each rank has its own, "
          "use add_per_rank (in Python, PerRank)",
          lower.rank, higher.rank);
}

void merge_offers(BlobOffers& lower, BlobOffers higher) {
  merge_sorted(
      lower.blobs, std::move(higher.blobs), [](const BlobOffer& offer) { return blob_order(offer.record); },
      require_equal_blobs);
  lower.metrics.merge(higher.metrics);
  lower.attributes.merge(higher.attributes);
}

void require_one_kind_per_name(const std::vector<BlobOffer>& offers, const Plan& plan) {
  for (std::size_t i = 0; i < offers.size(); ++i) {
    const auto& [blob, rank, number] = offers[i];
    if (i > 0 && offers[i - 1].record.name == blob.name && offers[i - 1].record.kind != blob.kind) {
      fail_on(blob.name, ErrorCode::invalid_argument, "the ranks disagree: it is {} on rank {}, but {} on rank {}",
              kind_in_words(offers[i - 1].record.kind), offers[i - 1].rank, kind_in_words(blob.kind), rank);
    }
    const auto tensor = std::lower_bound(plan.tensors.begin(), plan.tensors.end(), blob.name,
                                         [](const PlanTensor& t, const std::string& name) { return t.name < name; });
    if (tensor != plan.tensors.end() && tensor->name == blob.name) {
      fail_on(blob.name, ErrorCode::invalid_argument,
              "the ranks disagree: it is {} on rank {}, but a tensor on another", kind_in_words(blob.kind), rank);
    }
  }
}

/// Fills in the records and the size of `layout`, and returns the orders by rank.
std::vector<BlobOrders> place_offers(std::vector<BlobOffer> offers, int ranks, std::int64_t alignment,
                                     BlobLayout& layout) {
  std::vector<BlobOrders> orders(ranks);
  std::vector<std::int64_t> bytes(ranks);
  for (auto& [blob, rank, number] : offers) {
    orders[rank].wanted.push_back(number);
    blob.offset = std::exchange(bytes[rank], bytes[rank] + blob.bytes);
  }
  const Bundles bundles = place_bundles(bytes, alignment, true);
  for (int rank = 0; rank < ranks; ++rank) orders[rank].place = bundles.places[rank];
  layout.manifest.blobs.reserve(offers.size());
  for (auto& [blob, rank, number] : offers) {
    blob.offset += bundles.places[rank].offset;
    layout.manifest.blobs.push_back(std::move(blob));
  }
  layout.total_bytes = bundles.bytes;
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

BlobLayout lay_out_blobs(Channel& channel, std::vector<CapturedBlob> captured, const SaveOptions& options,
                         const Plan& plan, std::int64_t alignment) {
  BlobLayout layout;
  std::vector<BlobOrders> all_orders;
  channel.together("compare the ranks' values", [&] {
    BlobOffers offers{{}, options.metrics, options.attributes};
    for (std::uint32_t number = 0; number < captured.size(); ++number) {
      offers.blobs.push_back({captured[number].record, channel.rank(), number});
    }
    channel.merge_to_root(offers, merge_offers);
    if (!channel.is_root()) return;
    require_one_kind_per_name(offers.blobs, plan);
    all_orders = place_offers(std::move(offers.blobs), channel.size(), alignment, layout);
    layout.manifest.metadata = {.step = options.step,
                                .ranks = channel.size(),
                                .metrics = std::move(offers.metrics),
                                .attributes = std::move(offers.attributes)};
  });

  const Phase phase(channel.watch(), "pool the ranks' values");
  const BlobOrders orders = channel.deal(all_orders);
  Bytes own;
  for (const std::uint32_t number : orders.wanted) {
    const Bytes bytes = std::move(captured[number].bytes);
    own.insert(own.end(), bytes.begin(), bytes.end());
  }
  layout.own_offset = orders.place.offset;
  layout.own_bytes = channel.pass_up(std::move(own), orders.place.keeps);
  return layout;
}

}  // namespace meshckpt::internal
