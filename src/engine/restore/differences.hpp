#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "engine/adapters/offer.hpp"
#include "state/entries.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

/// By name, how the state and the source differ. An empty text stands for "not in the checkpoint".
using Differences = std::map<std::string, std::string>;

/// The cause of a `mismatch`. For a name that is not in the checkpoint it suggests one of `unused`.
[[nodiscard]] std::string list_differences(const Differences& differences, std::span<const std::string> unused);

/// Why `offer` cannot fill `tensor`, or nothing if it can. Throws `unsupported` for a dtype that is not known.
[[nodiscard]] std::optional<std::string> tensor_misfit(const Inventory& inventory, const Offer& offer,
                                                       const TensorEntry& tensor, bool may_cast);

}  // namespace meshckpt::internal
