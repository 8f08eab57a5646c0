#include "engine/adapters/rule.hpp"

#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "engine/adapters/bound_rule.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal {
namespace {

std::string closest_offer_hint(const Offers& offers, std::string_view name) {
  std::vector<std::string> names;
  for (const auto& entry : offers) names.push_back(entry.first);
  const auto closest = closest_name(name, names);
  return closest ? fmt::format(" (closest: {})", printable(*closest)) : "";
}

DType saved_from_dtype(const TensorInfo& stored) {
  return stored.original_dtype.value_or(known_dtype(stored));
}

}  // namespace

DType known_dtype(const TensorInfo& stored) {
  if (!stored.dtype) {
    fail_on(stored.name, ErrorCode::unsupported, "this release does not know its dtype {}",
            printable(stored.dtype_name));
  }
  return *stored.dtype;
}

void Changes::make(const std::string& name, OfferPtr offer) {
  if (!made.emplace(name, std::move(offer)).second) {
    fail(ErrorCode::invalid_argument, "it makes {} twice", printable(name));
  }
}

void Changes::apply_to(Offers& offers) const {
  for (const std::string& name : taken) offers.erase(name);
  for (const auto& [name, offer] : made) {
    if (!offers.emplace(name, offer).second) {
      fail(ErrorCode::invalid_argument, "an adapter makes {}, which is there already (to replace it, drop it first)",
           printable(name));
    }
  }
}

Rule::Rule(std::string description, Work work, Adapter own)
    : description_(std::move(description)), work_(std::move(work)), own_(std::move(own)) {}

std::shared_ptr<const Rule> Rule::of(const Adapter& adapter) {
  if (auto rule = std::dynamic_pointer_cast<const Rule>(adapter)) return rule;
  const auto change_nothing = [is_null = !adapter](const Offers&) {
    if (is_null) fail(ErrorCode::invalid_argument, "it is a null pointer");
    return Changes{};
  };
  return std::make_shared<Rule>("a custom adapter", change_nothing, adapter);
}

Changes Rule::changes(const Offers& offers) const {
  try {
    return work_(offers);
  } catch (const Error& error) {
    if (!error.subject().empty()) throw;
    throw Error(error.code(), error.cause(), description_);
  }
}

Adapter Rule::create_from_checkpoint(const Reader& checkpoint) const {
  return bind_rule(*this, checkpoint);
}

std::shared_ptr<const ReshardCallback> Rule::get_reshard_callback(const std::string& /*name*/) const {
  fail_on(description_, ErrorCode::invalid_argument, "ask the adapter that create_from_checkpoint returns");
}

Adapter prepare_own(const Adapter& own, const Reader& checkpoint) {
  if (!own || !own->is_applicable(checkpoint)) return nullptr;
  Adapter created = own->create_from_checkpoint(checkpoint);
  return created ? created : own;
}

std::pair<OfferPtr, Box> find_input(const Offers& offers, const RestoreInput& input) {
  const OfferPtr& named = tensor_named(offers, input.key);
  if (input.slice == Slice{}) return {named, Box::whole(known_shape(input.key, *named))};
  OfferPtr offer = with_shape(named, input.slice.full_shape);
  if (offer->shape != input.slice.full_shape) {
    fail(ErrorCode::mismatch, "it reads {} as {}, but that is stored as {}", printable(input.key),
         format_shape(input.slice.full_shape), format_shape(offer->shape));
  }
  check_box(input.slice.box, offer->shape);
  return {std::move(offer), input.slice.box};
}

DType dtype_in_memory(const Offer& offer, const Reader& source) {
  const std::vector<const Offer*> behind = stored_behind(offer);
  const TensorInfo& first = source.tensors()[behind.front()->stored_tensor];
  const DType dtype = saved_from_dtype(first);
  for (const Offer* one : behind) {
    const TensorInfo& other = source.tensors()[one->stored_tensor];
    if (saved_from_dtype(other) == dtype) continue;
    fail(ErrorCode::mismatch, "one input of its callback joins {}, which is {}, and {}, which is {}",
         printable(first.name), to_string(dtype), printable(other.name), to_string(saved_from_dtype(other)));
  }
  return dtype;
}

std::vector<Match> matching_entries(const Offers& offers, std::string_view pattern) {
  const Pattern parsed(pattern);
  std::vector<Match> matches;
  for (const auto& [name, offer] : offers) {
    if (auto captures = parsed.match(name)) matches.push_back({name, offer, std::move(*captures)});
  }
  if (matches.empty()) fail(ErrorCode::mismatch, "it matches nothing{}", closest_offer_hint(offers, pattern));
  return matches;
}

std::vector<Match> matching_tensors(const Offers& offers, std::string_view pattern) {
  std::vector<Match> matches = matching_entries(offers, pattern);
  std::erase_if(matches, [](const Match& match) { return !match.offer->is_tensor; });
  if (matches.empty()) fail(ErrorCode::mismatch, "it matches nothing that is a tensor");
  return matches;
}

const OfferPtr& tensor_named(const Offers& offers, const std::string& name) {
  const auto found = offers.find(name);
  if (found == offers.end()) {
    fail(ErrorCode::mismatch, "it needs {}, which is not in the checkpoint{}", printable(name),
         closest_offer_hint(offers, name));
  }
  if (!found->second->is_tensor) fail(ErrorCode::mismatch, "it needs {}, which is not a tensor", printable(name));
  return found->second;
}

const Shape& known_shape(const std::string& name, const Offer& offer) {
  if (offer.elastic) {
    fail(ErrorCode::invalid_argument,
         "it needs the shape of {}, which an earlier resize leaves to the state (give that resize a dimension and a "
         "size, or put it last)",
         printable(name));
  }
  return offer.shape;
}

std::size_t dimension_position(const std::string& name, int dimension, std::size_t dimensions) {
  const auto count = static_cast<int>(dimensions);
  if (dimension < -count || dimension >= count) {
    fail(ErrorCode::mismatch, "{} has no dimension {}: it has {}", printable(name), dimension, count);
  }
  return dimension < 0 ? dimension + count : dimension;
}

}  // namespace meshckpt::internal
