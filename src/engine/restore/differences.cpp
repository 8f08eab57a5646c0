#include "engine/restore/differences.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "engine/adapters/rule.hpp"
#include "engine/adapters/stacking_text.hpp"
#include "geometry/cast.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal {
namespace {

bool comes_from_stack(const Offer& offer) {
  return !offer.stacking.empty() ||
         std::ranges::any_of(offer.inputs, [](const OfferPtr& input) { return comes_from_stack(*input); });
}

std::optional<std::string> stacking_misfit(const Offer& offer, const std::string& wanted) {
  if (wanted.empty() || wanted == offer.stacking) return std::nullopt;
  if (!offer.slot_stacking.empty()) {
    if (are_stacked_alike("a slot", wanted, offer.slot_stacking, offer.shape)) return std::nullopt;
    return "its tables are stacked another way than those of its variable";
  }
  if (!comes_from_stack(offer)) return std::nullopt;
  return "its tables are stacked another way  (to restack it, use the restack_tables adapter)";
}

}  // namespace

std::string list_differences(const Differences& differences, std::span<const std::string> unused) {
  // The search for a like name is slow, and a few suggestions show the pattern.
  int suggestions_left = 20;
  std::size_t width = 0;
  for (const auto& [name, text] : differences) width = std::max(width, std::min<std::size_t>(name.size(), 60));
  std::string list = differences.size() == 1 ? "1 entry differs" : fmt::format("{} entries differ", differences.size());
  for (const auto& [name, text] : differences) {
    list += fmt::format("\n  {:{}}  {}", printable(name), width, text.empty() ? "not in the checkpoint" : text);
    if (!text.empty() || suggestions_left-- <= 0) continue;
    if (const auto closest = closest_name(name, unused)) list += fmt::format("  (closest: {})", printable(*closest));
  }
  return list;
}

std::optional<std::string> tensor_misfit(const Inventory& inventory, const Offer& offer, const TensorEntry& tensor,
                                         bool may_cast) {
  for (const Offer* behind : stored_behind(offer)) {
    const TensorInfo& stored = inventory.tensors[behind->stored_tensor].info;
    const DType dtype = known_dtype(stored);
    const auto contrast = [&](std::string_view advice) {
      return fmt::format("{} {}{}, state has {}{}{}", behind == &offer ? "stored" : "adapted to", stored.dtype_name,
                         format_shape(offer.shape), to_string(tensor.dtype), format_shape(tensor.shape), advice);
    };
    if (offer.shape.size() != tensor.shape.size() || !can_cast(dtype, tensor.dtype)) return contrast("");
    if (offer.shape != tensor.shape) {
      if (!offer.stacking.empty()) return contrast("  (to restack it, use the restack_tables adapter)");
      if (std::ranges::is_permutation(offer.shape, tensor.shape)) return contrast("  (see the transpose adapter)");
      return contrast("  (to pad or crop it, use the resize adapter)");
    }
    if (!may_cast && tensor.dtype != dtype && tensor.dtype != stored.original_dtype) {
      return contrast("  (to cast it, validate up to dtype)");
    }
  }
  return stacking_misfit(offer, stacking_text(tensor.annotations));
}

}  // namespace meshckpt::internal
