#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/adapters/offer.hpp"

namespace meshckpt::internal {
namespace {

__extension__ using Wide = __int128;

/// `count` numbers from `start`, `step` apart.
struct Progression {
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;

  [[nodiscard]] std::int64_t last() const { return start + (count - 1) * step; }
  /// The positions in this of the numbers of `part`.
  [[nodiscard]] Progression positions_of(const Progression& part) const {
    return {(part.start - start) / step, part.count, part.count == 1 ? 1 : part.step / step};
  }
  /// The numbers at `positions`.
  [[nodiscard]] Progression at(const Progression& positions) const {
    return {start + positions.start * step, positions.count, positions.count == 1 ? 1 : positions.step * step};
  }
};

Progression along(const Region& region, std::size_t dimension) {
  return {region.start[dimension], region.count[dimension], region.step[dimension]};
}

/// An x for which `a * x - gcd(a, b)` is a multiple of b.
std::int64_t bezout_coefficient(std::int64_t a, std::int64_t b) {
  std::int64_t x = 1;
  std::int64_t next_x = 0;
  while (b != 0) {
    x = std::exchange(next_x, x - a / b * next_x);
    a = std::exchange(b, a % b);
  }
  return x;
}

/// The numbers in both, by the Chinese remainder theorem: tables with different shard counts meet in steps of the
/// least common multiple.
std::optional<Progression> shared_numbers(const Progression& a, const Progression& b) {
  if (a.count == 0 || b.count == 0) return std::nullopt;
  const std::int64_t low = std::max(a.start, b.start);
  const std::int64_t high = std::min(a.last(), b.last());
  const std::int64_t divisor = std::gcd(a.step, b.step);
  if (low > high || (b.start - a.start) % divisor != 0) return std::nullopt;

  const std::int64_t period = b.step / divisor;
  const Wide step = Wide{a.step} * period;
  const Wide any = a.start + Wide{(b.start - a.start) / divisor} * bezout_coefficient(a.step, b.step) % period * a.step;
  const Wide first = low + ((any - low) % step + step) % step;
  if (first > high) return std::nullopt;
  const auto count = static_cast<std::int64_t>((high - first) / step + 1);
  return Progression{static_cast<std::int64_t>(first), count, count == 1 ? 1 : static_cast<std::int64_t>(step)};
}

/// The part of a wanted region that one patch supplies.
struct PatchedPart {
  View target;
  /// Where it lies within the patch, by dimension.
  std::vector<Progression> positions;
};

std::optional<PatchedPart> patched_part(const Patch& patch, const Region& wanted, const View& target) {
  PatchedPart part{target, {}};
  for (std::size_t d = 0; d < wanted.start.size(); ++d) {
    const auto shared = shared_numbers(along(wanted, d), along(patch.to, d));
    if (!shared) return std::nullopt;
    const Progression in_target = along(wanted, d).positions_of(*shared);
    part.target.data += in_target.start * target.strides[d];
    part.target.shape[d] = in_target.count;
    part.target.strides[d] *= in_target.step;
    part.positions.push_back(along(patch.to, d).positions_of(*shared));
  }
  return part;
}

/// The same elements and memory, in the dimensions and indices of the patch's input.
std::pair<Region, View> in_terms_of_input(const Patch& patch, const PatchedPart& part) {
  Region region;
  View target = part.target;
  target.strides = {};
  for (std::size_t d = 0; d < patch.dimensions.size(); ++d) {
    const int runs_with = patch.dimensions[d];
    const bool is_fixed = runs_with == Patch::no_dimension;
    const Progression indices = along(patch.from, d).at(is_fixed ? Progression{0, 1, 1} : part.positions[runs_with]);
    region.start.push_back(indices.start);
    region.count.push_back(indices.count);
    region.step.push_back(indices.step);
    target.strides.push_back(is_fixed ? 0 : part.target.strides[runs_with]);
  }
  target.shape = region.count;
  return {std::move(region), std::move(target)};
}

}  // namespace

void Trace::follow(const Offer& offer, const Region& wanted, const View& target) {
  if (!offer.stored_name.empty()) {
    reads.push_back({offer.stored_tensor, wanted, target});
    return;
  }
  for (const Patch& patch : offer.patches(wanted)) {
    const auto part = patched_part(patch, wanted, target);
    if (!part || patch.kind == Patch::Kind::keep) continue;
    if (patch.kind == Patch::Kind::zeros) {
      zeros.push_back(part->target);
    } else {
      const auto [region, view] = in_terms_of_input(patch, *part);
      follow(*offer.inputs[patch.input], region, view);
    }
  }
}

}  // namespace meshckpt::internal
