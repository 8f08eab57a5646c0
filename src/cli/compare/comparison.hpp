#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <tuple>

#include "cli/compare/element_difference.hpp"
#include "comm/team.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal::cli {

struct TensorComparison {
  /// By position in the first inventory; only tensors in which some element differs.
  std::map<std::size_t, ElementDifference> differences;
  /// Of the first source: the bytes that were compared, and those that equal checksums made needless.
  std::int64_t bytes_read = 0;
  std::int64_t bytes_skipped = 0;
};

/// Collective. Compares the elements of all `comparable` tensors of equal name.
[[nodiscard]] TensorComparison compare_tensors(const Inventory& a, const Inventory& b, Team& team);

}  // namespace meshckpt::internal::cli
