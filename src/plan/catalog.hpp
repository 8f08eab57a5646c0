#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "meshckpt/metadata.hpp"
#include "plan/rank_set.hpp"

namespace meshckpt::internal {

/// What every rank knows of a tensor that is being saved. Where its pieces are, only its planning rank learns.
struct CatalogTensor {
  std::string name;
  DType dtype = DType::uint8;
  DType stored_dtype = DType::uint8;
  Shape shape;
  bool frozen = false;
  Attributes annotations;
  /// The ranks that added it.
  RankSet holders;
  /// Whether every piece of it can be packed on a device.
  bool on_device = false;

  [[nodiscard]] std::int64_t stored_bytes() const;

  static auto fields(auto& s) {
    return std::tie(s.name, s.dtype, s.stored_dtype, s.shape, s.frozen, s.annotations, s.holders, s.on_device);
  }
};

/// Sorted by name. A tensor's position is its number in the plan.
using Catalog = std::vector<CatalogTensor>;

/// Adds the catalog of higher ranks. Throws, naming two ranks, if they disagree on a tensor.
void merge_catalogs(Catalog& lower, Catalog higher);

}  // namespace meshckpt::internal
