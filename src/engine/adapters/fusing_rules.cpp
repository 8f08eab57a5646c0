#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "engine/adapters/rule.hpp"
#include "geometry/shape.hpp"
#include "meshckpt/adapters.hpp"

namespace meshckpt::internal {
namespace {

/// The region of `shape` moved to `start` along one dimension.
Region shifted_region(const Shape& shape, std::size_t dimension, std::int64_t start) {
  Region region = Region::of(Box::whole(shape));
  region.start[dimension] = start;
  return region;
}

OfferPtr concatenated(const Offers& offers, const std::vector<std::string>& names, int dimension) {
  const Shape& first = tensor_named(offers, names.front())->shape;
  const std::size_t joined = dimension_position(names.front(), dimension, first.size());
  Shape result = first;
  result[joined] = 0;
  std::vector<OfferPtr> inputs;
  std::vector<Patch> patches;
  for (const std::string& name : names) {
    const OfferPtr& input = tensor_named(offers, name);
    const Shape& shape = known_shape(name, *input);
    Shape fitting = first;
    if (shape.size() == first.size()) fitting[joined] = shape[joined];
    if (shape != fitting) {
      fail(ErrorCode::mismatch, "{} is {} and {} is {}, but only dimension {} may differ", printable(names.front()),
           format_shape(first), printable(name), format_shape(shape), joined);
    }
    patches.push_back(
        Patch::copy(shifted_region(shape, joined, result[joined]), inputs.size(), Region::of(Box::whole(shape))));
    inputs.push_back(input);
    result[joined] += shape[joined];
    check_shape(result, 1);
  }
  return made_offer(std::move(result), std::move(inputs), std::move(patches));
}

Changes concatenate_each(const Offers& offers, const std::vector<std::string>& parts, const std::string& to,
                         int dimension) {
  if (parts.empty()) fail(ErrorCode::invalid_argument, "it has no parts");
  Changes changes;
  for (const Match& match : matching_tensors(offers, parts.front())) {
    std::vector<std::string> names{match.name};
    for (std::size_t i = 1; i < parts.size(); ++i) names.push_back(substitute(parts[i], match.captures));
    changes.taken.insert(names.begin(), names.end());
    changes.make(substitute(to, match.captures), concatenated(offers, names, dimension));
  }
  return changes;
}

/// `sizes`, or equal ones if there are none, checked against the dimension that they cut.
Shape part_sizes(const Match& match, std::size_t dimension, std::size_t parts, const Shape& sizes) {
  const std::int64_t extent = match.offer->shape[dimension];
  Shape result = sizes.empty() ? Shape(parts, extent / static_cast<std::int64_t>(parts)) : sizes;
  std::int64_t left = extent;
  for (const std::int64_t size : result) left = size < 0 || size > left ? -1 : left - size;
  if (left != 0) {
    fail(ErrorCode::mismatch, "{} is {}, and {} do not add up to the {} of dimension {}", printable(match.name),
         format_shape(match.offer->shape),
         sizes.empty() ? fmt::format("{} equal parts", parts) : "the sizes " + format_shape(sizes), extent, dimension);
  }
  return result;
}

Changes split_each(const Offers& offers, const std::string& pattern, const std::vector<std::string>& parts,
                   int dimension, const Shape& sizes) {
  if (parts.empty()) fail(ErrorCode::invalid_argument, "it has no parts");
  if (!sizes.empty() && sizes.size() != parts.size()) {
    fail(ErrorCode::invalid_argument, "it has {} parts, but {} sizes", parts.size(), sizes.size());
  }
  Changes changes;
  for (const Match& match : matching_tensors(offers, pattern)) {
    Shape shape = known_shape(match.name, *match.offer);
    const std::size_t cut = dimension_position(match.name, dimension, shape.size());
    const Shape extents = part_sizes(match, cut, parts.size(), sizes);
    changes.taken.insert(match.name);
    std::int64_t start = 0;
    for (std::size_t i = 0; i < parts.size(); start += extents[i++]) {
      shape[cut] = extents[i];
      const Patch all = Patch::copy(Region::of(Box::whole(shape)), 0, shifted_region(shape, cut, start));
      changes.make(substitute(parts[i], match.captures), made_offer(shape, {match.offer}, std::vector{all}));
    }
  }
  return changes;
}

}  // namespace
}  // namespace meshckpt::internal

namespace meshckpt::adapters {

Adapter concatenate(std::vector<std::string> parts, std::string to, int dimension) {
  std::string description = fmt::format(R"(concatenate(..., "{}", {}))", to, dimension);
  return internal::make_rule(std::move(description), internal::concatenate_each, std::move(parts), std::move(to),
                             dimension);
}

Adapter split(std::string pattern, std::vector<std::string> parts, int dimension, std::vector<std::int64_t> sizes) {
  std::string description = fmt::format(R"(split("{}", ..., {}))", pattern, dimension);
  return internal::make_rule(std::move(description), internal::split_each, std::move(pattern), std::move(parts),
                             dimension, std::move(sizes));
}

}  // namespace meshckpt::adapters
