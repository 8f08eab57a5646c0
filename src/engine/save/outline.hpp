#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "comm/mesh_context.hpp"
#include "exchange/transport/held_memory.hpp"
#include "plan/catalog.hpp"
#include "plan/rounds.hpp"
#include "state/entries.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

/// What one rank gives to a save, without the memory that it comes from.
struct Outline {
  Catalog tensors;
  /// In the order of `tensors`.
  HeldRegions regions;
};

[[nodiscard]] Outline outline_of(const StateEntries& state, int rank);

/// Local. A plan serves again while this stays the same on all ranks.
[[nodiscard]] std::uint64_t hash_structure(MeshContext& mesh, const StateEntries& state, std::string_view settings);

/// The numbers of the tensors that `rank` has added, in the order of their names.
[[nodiscard]] std::vector<std::uint32_t> tensors_added_by(int rank, const Catalog& catalog);

/// Each puts what a rank has of the tensors with these `numbers` in its place among all `count` tensors.
[[nodiscard]] HeldRegions regions_by_tensor(HeldRegions own, std::span<const std::uint32_t> numbers, std::size_t count);
[[nodiscard]] PiecesByTensor pieces_by_tensor(const StateEntries& state, std::span<const std::uint32_t> numbers,
                                              std::size_t count);

/// As it is stored.
[[nodiscard]] TensorInfo info_of(const CatalogTensor& tensor);

}  // namespace meshckpt::internal
