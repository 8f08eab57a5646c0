#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "engine/adapters/rule.hpp"
#include "geometry/shape.hpp"
#include "meshckpt/adapters.hpp"

namespace meshckpt::internal {
namespace {

/// Every rank keeps a name for each part, so a damaged shape must not ask for billions.
constexpr std::int64_t max_unstacked_parts = std::int64_t{1} << 20;

/// One index along `dimension` of a tensor of `shape`.
Region layer_region(const Shape& shape, std::size_t dimension, std::int64_t index) {
  Region region = Region::of(Box::whole(shape));
  region.start[dimension] = index;
  region.count[dimension] = 1;
  return region;
}

/// The number that the last "#" matched. It is then hidden from the "#" of a replacement.
std::int64_t take_index(Pattern::Captures& captures) {
  const auto last = std::find_if(captures.rbegin(), captures.rend(), [](const auto& c) { return c.wildcard == '#'; });
  if (last == captures.rend()) fail(ErrorCode::invalid_argument, "its pattern has no \"#\" for the index");
  last->wildcard = 0;
  std::int64_t index = std::numeric_limits<std::int64_t>::max();  // stays if the number is too long
  std::from_chars(last->text.data(), last->text.data() + last->text.size(), index);
  return index;
}

using Layers = std::multimap<std::int64_t, Match>;

std::vector<OfferPtr> checked_layers(const std::string& name, const Layers& layers) {
  const Match& first = layers.begin()->second;
  std::vector<OfferPtr> inputs;
  for (const auto& [index, layer] : layers) {
    if (index < std::ssize(inputs)) {
      fail(ErrorCode::invalid_argument, "{} gets index {} twice, once from {}", printable(name), index,
           printable(layer.name));
    }
    if (index > std::ssize(inputs)) {
      fail(ErrorCode::mismatch, "{} lacks index {}: the next is {}", printable(name), inputs.size(),
           printable(layer.name));
    }
    if (known_shape(layer.name, *layer.offer) != first.offer->shape) {
      fail(ErrorCode::mismatch, "{} is {}, but {} is {}", printable(first.name), format_shape(first.offer->shape),
           printable(layer.name), format_shape(layer.offer->shape));
    }
    inputs.push_back(layer.offer);
  }
  return inputs;
}

OfferPtr stacked_layers(const std::string& name, const Layers& layers, int dimension) {
  std::vector<OfferPtr> inputs = checked_layers(name, layers);
  const Shape layer_shape = inputs.front()->shape;
  const auto added = static_cast<int>(dimension_position(name, dimension, layer_shape.size() + 1));
  Shape shape = layer_shape;
  shape.insert(shape.begin() + added, std::ssize(inputs));
  std::vector<int> runs_with;
  for (int d = 0; d < std::ssize(layer_shape); ++d) runs_with.push_back(d < added ? d : d + 1);

  return made_offer(shape, std::move(inputs), [=](const Region& wanted) {
    std::vector<Patch> patches;
    for (std::int64_t i = 0; i < wanted.count[added]; ++i) {
      const std::int64_t index = wanted.start[added] + i * wanted.step[added];
      patches.push_back({.to = layer_region(shape, added, index),
                         .input = static_cast<std::size_t>(index),
                         .from = Region::of(Box::whole(layer_shape)),
                         .dimensions = runs_with});
    }
    return patches;
  });
}

Changes stack_each(const Offers& offers, const std::string& pattern, const std::string& to, int dimension) {
  Changes changes;
  std::map<std::string, Layers> stacks;
  for (Match& match : matching_tensors(offers, pattern)) {
    const std::int64_t index = take_index(match.captures);
    changes.taken.insert(match.name);
    stacks[substitute(to, match.captures)].emplace(index, match);
  }
  for (const auto& [name, layers] : stacks) changes.make(name, stacked_layers(name, layers, dimension));
  return changes;
}

OfferPtr one_layer(const OfferPtr& stack, int removed, std::int64_t index) {
  Shape shape = stack->shape;
  shape.erase(shape.begin() + removed);
  Patch all{.to = Region::of(Box::whole(shape)), .from = layer_region(stack->shape, removed, index)};
  for (int d = 0; d < std::ssize(stack->shape); ++d) all.dimensions.push_back(d < removed ? d : d - 1);
  all.dimensions[removed] = Patch::no_dimension;
  return made_offer(std::move(shape), {stack}, std::vector{all});
}

Changes unstack_each(const Offers& offers, const std::string& pattern, const std::string& to, int dimension) {
  Changes changes;
  for (Match& match : matching_tensors(offers, pattern)) {
    const Shape& shape = known_shape(match.name, *match.offer);
    const auto removed = static_cast<int>(dimension_position(match.name, dimension, shape.size()));
    if (shape[removed] > max_unstacked_parts) {
      fail(ErrorCode::unsupported, "{} would give {} tensors, and {} is the most", printable(match.name),
           shape[removed], max_unstacked_parts);
    }
    changes.taken.insert(match.name);
    match.captures.push_back({'#', ""});
    for (std::int64_t index = 0; index < shape[removed]; ++index) {
      match.captures.back().text = std::to_string(index);
      changes.make(substitute(to, match.captures), one_layer(match.offer, removed, index));
    }
  }
  return changes;
}

}  // namespace
}  // namespace meshckpt::internal

namespace meshckpt::adapters {

Adapter stack(std::string pattern, std::string to, int dimension) {
  std::string description = fmt::format(R"(stack("{}", "{}"))", pattern, to);
  return internal::make_rule(std::move(description), internal::stack_each, std::move(pattern), std::move(to),
                             dimension);
}

Adapter unstack(std::string pattern, std::string to, int dimension) {
  std::string description = fmt::format(R"(unstack("{}", "{}"))", pattern, to);
  return internal::make_rule(std::move(description), internal::unstack_each, std::move(pattern), std::move(to),
                             dimension);
}

}  // namespace meshckpt::adapters
