#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "geometry/region.hpp"
#include "geometry/view.hpp"
#include "meshckpt/error.hpp"
#include "meshckpt/metadata.hpp"
#include "meshckpt/state.hpp"

namespace meshckpt::internal {

/// Keeps an escaped name well within what HDF5 can hold in a link.
inline constexpr std::size_t max_name_bytes = 16384;

/// Elements of a tensor, and where this rank keeps them. `view.shape` equals `region.count`.
struct HeldPiece {
  Region region;
  View view;
};

[[nodiscard]] inline std::vector<Region> regions_of(const std::vector<HeldPiece>& pieces) {
  std::vector<Region> regions(pieces.size());
  std::ranges::transform(pieces, regions.begin(), &HeldPiece::region);
  return regions;
}

/// A `Tensor` that has been checked and reduced to pieces. Empty pieces are left out.
struct TensorEntry {
  DType dtype = DType::uint8;
  DType stored_dtype = DType::uint8;
  Shape shape;
  std::vector<HeldPiece> pieces;
  /// False if any piece is const, or has strides that put two elements at one address.
  bool writable = true;
  bool frozen = false;
  Attributes annotations;
};

/// The caller's `int`, `float`, `bool` or the like.
struct NumberVariable {
  DType dtype;
  Buffer memory;
};
using Variable = std::variant<ValuePointer, NumberVariable>;

/// What a `State` holds. A name is in one of the four maps at most.
struct StateEntries {
  template <class T>
  using ByName = std::map<std::string, T, std::less<>>;

  ByName<TensorEntry> tensors;
  ByName<Variable> values;
  ByName<Savable*> per_rank;
  ByName<std::map<std::int64_t, Savable*>> feeds;
  /// The first entry that was refused.
  std::optional<Error> problem;

  [[nodiscard]] static const StateEntries& of(const State& state);
};

[[nodiscard]] Value load_value(const Variable& variable);
[[nodiscard]] bool is_null(const Variable& variable);
[[nodiscard]] bool is_writable(const Variable& variable);
/// Why `variable` cannot hold `value` ("stored a string, state has int64"), or nothing if it can.
[[nodiscard]] std::optional<std::string> value_misfit(const Variable& variable, const Value& value);
/// For a writable variable and a value that fits it.
void store_value(const Variable& variable, const Value& value);

}  // namespace meshckpt::internal
