#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "meshckpt/mesh.hpp"
#include "meshckpt/metadata.hpp"
#include "meshckpt/tensor.hpp"
#include "state/entries.hpp"

namespace meshckpt::internal {

/// A `Tensor` as the caller described it. Nothing in it has been checked.
struct TensorSpec {
  struct Sharded {
    Buffer data;
    Layout layout;
    Shape strides;
    std::optional<Shape> local_shape = {};
  };
  struct FlatRange {
    Buffer data;
    std::int64_t begin;
    std::int64_t end;
    std::optional<Box> within;
  };

  DType dtype = DType::uint8;
  Shape shape = {};
  /// Empty in a tensor that has been moved from.
  std::variant<std::monostate, Sharded, FlatRange, std::vector<Piece>> form = {};
  DType stored_dtype = dtype;
  bool frozen = false;
  Attributes annotations = {};

  [[nodiscard]] static const TensorSpec& of(const Tensor& tensor) noexcept;
  [[nodiscard]] Tensor into_tensor() &&;
};

/// Checks `tensor` and reduces it to this rank's pieces. Throws `invalid_argument`.
[[nodiscard]] TensorEntry make_entry(const Tensor& tensor, const Mesh& mesh);

}  // namespace meshckpt::internal
