#include <numeric>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "engine/adapters/rule.hpp"
#include "geometry/shape.hpp"
#include "meshckpt/adapters.hpp"

namespace meshckpt::internal {
namespace {

/// Replaces each matching tensor by `reshape(match, shape)`, under its own name.
template <class Reshape>
Changes reshape_each(const Offers& offers, const std::string& pattern, const Reshape& reshape) {
  Changes changes;
  for (const Match& match : matching_tensors(offers, pattern)) {
    changes.taken.insert(match.name);
    changes.make(match.name, reshape(match, known_shape(match.name, *match.offer)));
  }
  return changes;
}

Changes resize_to_state(const Offers& offers, const std::string& pattern, Padding padding) {
  return reshape_each(offers, pattern, [&](const Match& match, const Shape& shape) {
    return std::make_shared<Offer>(Offer{.shape = shape, .inputs = {match.offer}, .elastic = padding});
  });
}

Changes resize_dimension(const Offers& offers, const std::string& pattern, int dimension, std::int64_t size,
                         Padding padding) {
  return reshape_each(offers, pattern, [&](const Match& match, Shape shape) {
    shape[dimension_position(match.name, dimension, shape.size())] = size;
    check_shape(shape, 1);
    return resized(match.offer, shape, padding);
  });
}

std::vector<int> reversed_order(std::size_t dimensions) {
  std::vector<int> order(dimensions);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

OfferPtr transposed(const Match& match, const Shape& shape, const std::vector<int>& order) {
  if (order.size() != shape.size()) {
    fail(ErrorCode::mismatch, "it orders {} dimensions, but {} is {}", order.size(), printable(match.name),
         format_shape(shape));
  }
  Shape result;
  std::vector<int> runs_with(shape.size(), Patch::no_dimension);
  for (const int dimension : order) {
    const std::size_t from = dimension_position(match.name, dimension, shape.size());
    if (runs_with[from] != Patch::no_dimension) fail(ErrorCode::invalid_argument, "it names dimension {} twice", from);
    runs_with[from] = static_cast<int>(result.size());
    result.push_back(shape[from]);
  }
  const Patch all{.to = Region::of(Box::whole(result)), .from = Region::of(Box::whole(shape)), .dimensions = runs_with};
  return made_offer(result, {match.offer}, std::vector{all});
}

Changes transpose_each(const Offers& offers, const std::string& pattern, const std::vector<int>& order) {
  return reshape_each(offers, pattern, [&](const Match& match, const Shape& shape) {
    return transposed(match, shape, order.empty() ? reversed_order(shape.size()) : order);
  });
}

}  // namespace
}  // namespace meshckpt::internal

namespace meshckpt::adapters {

Adapter resize(std::string pattern, Padding padding) {
  std::string description = fmt::format(R"(resize("{}"))", pattern);
  return internal::make_rule(std::move(description), internal::resize_to_state, std::move(pattern), padding);
}

Adapter resize(std::string pattern, int dimension, std::int64_t size, Padding padding) {
  std::string description = fmt::format(R"(resize("{}", {}, {}))", pattern, dimension, size);
  return internal::make_rule(std::move(description), internal::resize_dimension, std::move(pattern), dimension, size,
                             padding);
}

Adapter transpose(std::string pattern, std::vector<int> order) {
  std::string description = fmt::format(R"(transpose("{}"))", pattern);
  return internal::make_rule(std::move(description), internal::transpose_each, std::move(pattern), std::move(order));
}

}  // namespace meshckpt::adapters
