#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "geometry/region.hpp"
#include "geometry/view.hpp"
#include "meshckpt/adapters.hpp"
#include "meshckpt/reader.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

using adapters::Padding;

/// Says where one region of a made tensor comes from.
struct Patch {
  enum class Kind { input, zeros, keep };
  static constexpr int no_dimension = -1;

  Region to;
  Kind kind = Kind::input;
  /// A position in `Offer::inputs`, and as many elements of that input as `to` has.
  std::size_t input = 0;
  Region from = {};
  /// For each dimension of `from`, the one of `to` that runs with it. Dimensions that are left out have a count of 1.
  std::vector<int> dimensions = {};

  /// Between regions with equal counts.
  [[nodiscard]] static Patch copy(Region to, std::size_t input, Region from);
  [[nodiscard]] static Patch padding(const Box& box, Padding padding);
};

struct Offer;
using OfferPtr = std::shared_ptr<const Offer>;

/// An entry that a restore can ask for: a stored one, or a tensor that adapters make from other offers. A made tensor
/// never exists in memory. It is only a map from its elements to those of its inputs.
struct Offer {
  /// Disjoint patches that cover at least the region given.
  using Patches = std::function<std::vector<Patch>(const Region& wanted)>;

  /// Empty if it is made.
  std::string stored_name = {};
  /// For a stored tensor, its position in the source's list.
  std::uint32_t stored_tensor = 0;
  bool is_tensor = true;
  Shape shape = {};
  /// The stored form of its `TableStacking`, or empty.
  std::string stacking = {};
  /// For a slot that was stacked along with its variable, the same of that variable.
  std::string slot_stacking = {};
  std::vector<OfferPtr> inputs = {};
  Patches patches = {};
  /// If set, it is its one input resized to whatever is asked for, and `with_shape` must come before `trace`.
  std::optional<Padding> elastic = {};
};

/// By name.
using Offers = std::map<std::string, OfferPtr, std::less<>>;

[[nodiscard]] Offers stored_offers(const Inventory& source);

/// Throws `invalid_argument` for a shape that no tensor can have.
[[nodiscard]] OfferPtr made_offer(Shape shape, std::vector<OfferPtr> inputs, Offer::Patches patches);
[[nodiscard]] OfferPtr made_offer(Shape shape, std::vector<OfferPtr> inputs, std::vector<Patch> patches);

/// `input` padded or cropped, at the end of each dimension, to a shape of as many dimensions.
[[nodiscard]] OfferPtr resized(OfferPtr input, const Shape& shape, Padding padding);

/// An elastic offer fixed to `shape`, if it can be. Any other offer as it is.
[[nodiscard]] OfferPtr with_shape(const OfferPtr& offer, const Shape& shape);

/// The stored entries behind `offer`, each once.
[[nodiscard]] std::vector<const Offer*> stored_behind(const Offer& offer);

/// What it takes to fill some memory from offers.
struct Trace {
  struct Read {
    std::uint32_t tensor = 0;
    Region region;
    View target;
  };
  std::vector<Read> reads;
  std::vector<View> zeros;

  /// Adds what fills `target` with the non-empty region `wanted` of `offer`. No memory is touched.
  void follow(const Offer& offer, const Region& wanted, const View& target);
};

}  // namespace meshckpt::internal
