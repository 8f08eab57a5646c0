#include "engine/adapters/offer.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "engine/adapters/stacking_text.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal {

Patch Patch::copy(Region to, std::size_t input, Region from) {
  std::vector<int> dimensions(from.start.size());
  std::iota(dimensions.begin(), dimensions.end(), 0);
  return {.to = std::move(to), .input = input, .from = std::move(from), .dimensions = std::move(dimensions)};
}

Patch Patch::padding(const Box& box, Padding padding) {
  return {.to = Region::of(box), .kind = padding == Padding::keep ? Kind::keep : Kind::zeros};
}

Offers stored_offers(const Inventory& source) {
  Offers offers;
  const auto tensors = std::make_shared<std::vector<Offer>>();
  tensors->reserve(source.tensors.size());
  for (const StoredTensor& tensor : source.tensors) {
    tensors->push_back({.stored_name = tensor.info.name,
                        .stored_tensor = static_cast<std::uint32_t>(tensors->size()),
                        .shape = tensor.info.shape,
                        .stacking = stacking_text(tensor.info.annotations)});
    offers.emplace_hint(offers.end(), tensor.info.name, OfferPtr(tensors, &tensors->back()));
  }
  for (const StoredBlob& blob : source.blobs) {
    OfferPtr& offer = offers[blob.name];
    if (!offer) offer = std::make_shared<Offer>(Offer{.stored_name = blob.name, .is_tensor = false});
  }
  return offers;
}

OfferPtr made_offer(Shape shape, std::vector<OfferPtr> inputs, Offer::Patches patches) {
  check_shape(shape, 1);
  return std::make_shared<Offer>(
      Offer{.shape = std::move(shape), .inputs = std::move(inputs), .patches = std::move(patches)});
}

OfferPtr made_offer(Shape shape, std::vector<OfferPtr> inputs, std::vector<Patch> patches) {
  return made_offer(std::move(shape), std::move(inputs), [all = std::move(patches)](const Region&) { return all; });
}

OfferPtr resized(OfferPtr input, const Shape& shape, Padding padding) {
  std::vector<Patch> patches;
  Box common = Box::whole(shape);
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] <= input->shape[d]) continue;
    Box added = common;
    added.start[d] = input->shape[d];
    added.shape[d] -= input->shape[d];
    patches.push_back(Patch::padding(added, padding));
    common.shape[d] = input->shape[d];
  }
  patches.push_back(Patch::copy(Region::of(common), 0, Region::of(common)));
  return made_offer(shape, {std::move(input)}, std::move(patches));
}

OfferPtr with_shape(const OfferPtr& offer, const Shape& shape) {
  if (!offer->elastic || offer->shape.size() != shape.size()) return offer;
  if (offer->shape == shape) return offer->inputs.front();
  return resized(offer->inputs.front(), shape, *offer->elastic);
}

std::vector<const Offer*> stored_behind(const Offer& offer) {
  std::vector<const Offer*> reached{&offer};
  std::set<const Offer*> seen;
  for (std::size_t next = 0; next < reached.size(); ++next) {
    for (const OfferPtr& input : reached[next]->inputs) {
      if (seen.insert(input.get()).second) reached.push_back(input.get());
    }
  }
  std::erase_if(reached, [](const Offer* one) { return one->stored_name.empty(); });
  return reached;
}

}  // namespace meshckpt::internal
