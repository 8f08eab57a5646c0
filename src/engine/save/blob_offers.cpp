#include "engine/save/blob_offers.hpp"

#include <algorithm>
#include <iterator>

#include "base/errors.hpp"
#include "base/merge_sorted.hpp"

namespace meshckpt::internal {
namespace {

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

}  // namespace

void merge_offers(std::vector<BlobOffer>& lower, std::vector<BlobOffer> higher) {
  merge_sorted(lower, std::move(higher), offer_order, require_equal_blobs);
}

std::vector<BlobOffer> firsts_of(std::span<const BlobOffer> offers) {
  std::vector<BlobOffer> firsts;
  std::ranges::unique_copy(offers, std::back_inserter(firsts), {},
                           [](const BlobOffer& offer) { return std::tie(offer.record.name, offer.record.kind); });
  return firsts;
}

void require_one_kind_per_name(std::span<const BlobOffer> offers, const Plan& plan) {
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

}  // namespace meshckpt::internal
