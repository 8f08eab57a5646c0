#include "engine/save/saved_blobs.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "base/merge_sorted.hpp"

namespace meshckpt::internal {
namespace {

struct BlobOffer {
  StoredBlob record;
  int rank = 0;

  static auto fields(auto& s) { return std::tie(s.record, s.rank); }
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
    const auto& [blob, rank] = offers[i];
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

}  // namespace

std::vector<CapturedBlob> capture_blobs(const StateEntries& state, Channel& channel) {
  std::vector<CapturedBlob> blobs;
  const auto add = [&](const std::string& name, BlobKind kind, std::int64_t key, const auto& take) {
    Bytes bytes = run_callback(channel.watch(), name, take);
    blobs.push_back({{name, kind, key, 0, std::ssize(bytes), checksum(bytes)}, std::move(bytes)});
  };
  for (const auto& value : state.values) {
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
                         const Plan& plan, std::int64_t page_bytes) {
  BlobOffers offers{{}, options.metrics, options.attributes};
  for (const CapturedBlob& blob : captured) offers.blobs.push_back({blob.record, channel.rank()});
  offers = channel.merge_all("compare the ranks' values", std::move(offers), merge_offers);
  require_one_kind_per_name(offers.blobs, plan);

  BlobLayout layout;
  std::vector<std::int64_t> next_offset(channel.size());
  for (const BlobOffer& offer : offers.blobs) next_offset[offer.rank] += offer.record.bytes;
  for (std::int64_t& slot : next_offset) {
    const std::int64_t bytes = std::exchange(slot, layout.total_bytes);
    layout.total_bytes += round_up(bytes, page_bytes);
  }
  layout.own_offset = next_offset[channel.rank()];

  auto own = captured.begin();
  for (auto& [blob, rank] : offers.blobs) {
    if (rank == channel.rank()) {
      while (blob_order(own->record) != blob_order(blob)) ++own;
      layout.own_bytes.insert(layout.own_bytes.end(), own->bytes.begin(), own->bytes.end());
    }
    blob.offset = std::exchange(next_offset[rank], next_offset[rank] + blob.bytes);
    layout.manifest.blobs.push_back(std::move(blob));
  }
  layout.manifest.metadata = {.step = options.step,
                              .ranks = channel.size(),
                              .metrics = std::move(offers.metrics),
                              .attributes = std::move(offers.attributes)};
  return layout;
}

}  // namespace meshckpt::internal
