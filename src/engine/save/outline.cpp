#include "engine/save/outline.hpp"

#include <algorithm>
#include <array>

#include "base/hash.hpp"
#include "device/copy_pattern.hpp"

namespace meshckpt::internal {
namespace {

bool is_on_device(const TensorEntry& tensor) {
  return std::all_of(tensor.pieces.begin(), tensor.pieces.end(), [&](const HeldPiece& piece) {
    return piece.view.memory == Memory::device && packs_on_device(piece.view, tensor.stored_dtype);
  });
}

}  // namespace

Outline outline_of(const StateEntries& state, int rank) {
  Outline outline;
  outline.tensors.reserve(state.tensors.size());
  for (const auto& [name, tensor] : state.tensors) {
    outline.tensors.push_back({name, tensor.dtype, tensor.stored_dtype, tensor.shape, tensor.frozen, tensor.annotations,
                               RankSet(rank, rank + 1), is_on_device(tensor)});
    outline.regions.push_back(regions_of(tensor.pieces));
  }
  return outline;
}

std::uint64_t hash_structure(MeshContext& mesh, const StateEntries& state, std::string_view settings) {
  wire::Writer text;
  text.put(settings);
  text.put(mesh.kept().false_replicas.size());
  for (const auto& [name, tensor] : state.tensors) {
    text.put(name);
    text.put(tensor.shape);
    text.put(tensor.annotations);
    text.put(std::array<std::int64_t, 5>{static_cast<int>(tensor.dtype), static_cast<int>(tensor.stored_dtype),
                                         tensor.frozen ? 1 : 0, is_on_device(tensor) ? 1 : 0,
                                         std::ssize(tensor.pieces)});
    for (const HeldPiece& piece : tensor.pieces) text.put(piece.region);
  }
  return checksum(text.message());
}

std::vector<std::uint32_t> tensors_added_by(int rank, const Catalog& catalog) {
  std::vector<std::uint32_t> numbers;
  for (std::uint32_t number = 0; number < catalog.size(); ++number) {
    if (catalog[number].holders.contains(rank)) numbers.push_back(number);
  }
  return numbers;
}

HeldRegions regions_by_tensor(HeldRegions own, std::span<const std::uint32_t> numbers, std::size_t count) {
  HeldRegions held(count);
  for (std::size_t at = 0; at < own.size(); ++at) held[numbers[at]] = std::move(own[at]);
  return held;
}

PiecesByTensor pieces_by_tensor(const StateEntries& state, std::span<const std::uint32_t> numbers, std::size_t count) {
  PiecesByTensor pieces(count);
  auto number = numbers.begin();
  for (const auto& [name, tensor] : state.tensors) pieces[*number++] = tensor.pieces;
  return pieces;
}

TensorInfo info_of(const CatalogTensor& tensor) {
  TensorInfo info{.name = tensor.name,
                  .shape = tensor.shape,
                  .dtype = tensor.stored_dtype,
                  .dtype_name = std::string(to_string(tensor.stored_dtype)),
                  .element_bytes = static_cast<std::int64_t>(size_of(tensor.stored_dtype)),
                  .annotations = tensor.annotations};
  if (tensor.dtype != tensor.stored_dtype) info.original_dtype = tensor.dtype;
  return info;
}

}  // namespace meshckpt::internal
