#include "engine/save/listers.hpp"

#include <iterator>
#include <map>

#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

/// In pairs, so that no offer is moved once for each sender.
std::vector<BlobOffer> merge_mail(const Mail& mail) {
  std::vector<std::vector<BlobOffer>> runs;
  for (const auto& [sender, message] : mail) runs.push_back(wire::decode<std::vector<BlobOffer>>(message));
  for (std::size_t distance = 1; distance < runs.size(); distance *= 2) {
    for (std::size_t run = 0; run + distance < runs.size(); run += 2 * distance) {
      merge_offers(runs[run], std::move(runs[run + distance]));
    }
  }
  return runs.empty() ? std::vector<BlobOffer>() : std::move(runs.front());
}

template <class Addressee>
Mail address_offers(std::vector<BlobOffer> offers, Addressee addressee_of) {
  std::map<int, std::vector<BlobOffer>> by_rank;
  for (BlobOffer& offer : offers) by_rank[addressee_of(offer)].push_back(std::move(offer));
  return encode_each(std::move(by_rank));
}

}  // namespace

std::vector<BlobOffer> Listers::drop_repeats(std::vector<BlobOffer> offers) {
  if (!are_several()) return offers;
  choose_stretches(offers);
  const Mail all = send_to_stretches(std::move(offers));
  return merge_mail(channel_.deliver("compare the listers' values", [&] {
    return address_offers(merge_mail(all), [this](const BlobOffer& offer) { return offer.rank / stride_ * stride_; });
  }));
}

std::vector<BlobOffer> Listers::sort(std::vector<BlobOffer> offers) {
  if (!are_several()) return offers;
  return merge_mail(send_to_stretches(std::move(offers)));
}

// Each lister samples at other places, or listers with like offers would all name the same few.
void Listers::choose_stretches(const std::vector<BlobOffer>& offers) {
  constexpr std::int64_t samples_each = 16;
  const std::int64_t listers = ceil_div(channel_.size(), stride_);
  std::vector<BlobOffer> samples;
  channel_.together("sample the values", [&] {
    for (std::int64_t sample = 0; sample < samples_each && !offers.empty(); ++sample) {
      const std::int64_t place = sample * listers + channel_.rank() / stride_;
      samples.push_back(offers[place * std::ssize(offers) / (samples_each * listers)]);
    }
    channel_.merge_to_root(samples, [](std::vector<BlobOffer>& lower, std::vector<BlobOffer> higher) {
      std::ranges::move(higher, std::back_inserter(lower));
    });
  });
  last_offers_ = channel_.from_root("share out the manifest", [&] {
    std::ranges::sort(samples, {}, offer_order);
    std::vector<BlobOffer> lasts;
    for (std::int64_t lister = 1; lister < listers && !samples.empty(); ++lister) {
      lasts.push_back(samples[(lister * std::ssize(samples) - 1) / listers]);
    }
    return lasts;
  });
}

Mail Listers::send_to_stretches(std::vector<BlobOffer> offers) {
  return channel_.deliver("sort the values", [&] {
    return address_offers(std::move(offers), [this](const BlobOffer& offer) {
      const auto stretch = std::ranges::lower_bound(last_offers_, offer_order(offer), {}, offer_order);
      return static_cast<int>(stretch - last_offers_.begin()) * stride_;
    });
  });
}

}  // namespace meshckpt::internal
