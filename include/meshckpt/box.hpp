#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "meshckpt/version.hpp"

namespace meshckpt {

/// One number per dimension: a shape, an index or strides. A scalar has none.
using Shape = std::vector<std::int64_t>;

/// A rectangular part of a tensor, in the tensor's global indices.
struct Box {
  Shape start = {};
  Shape shape = {};

  /// All of a tensor of this shape.
  [[nodiscard]] static Box whole(Shape shape);

  /// The number of elements: 1 for a scalar.
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] bool empty() const;

  friend bool operator==(const Box&, const Box&) = default;
};

/// The elements in both, or nothing if there are none. Throws if the numbers of dimensions differ.
[[nodiscard]] std::optional<Box> intersect(const Box& a, const Box& b);

/// For messages: "[0:2, 4:8]".
[[nodiscard]] std::string to_string(const Box& box);

/// A box together with the shape of the tensor it lies in.
struct Slice {
  Shape full_shape = {};
  Box box = {};

  /// Reads a `shape_and_slice` string: the full shape, then `start,length` or `-` for each dimension, as in
  /// "2 4 0,1:-". Throws if it is malformed or reaches past the shape. The empty string stands for a whole tensor, so
  /// it gives all of `shape_if_empty`.
  [[nodiscard]] static Slice parse(std::string_view text, const Shape& shape_if_empty = {});

  friend bool operator==(const Slice&, const Slice&) = default;
};

/// The `shape_and_slice` string, which `Slice::parse` reads back.
[[nodiscard]] std::string to_string(const Slice& slice);

}  // namespace meshckpt
