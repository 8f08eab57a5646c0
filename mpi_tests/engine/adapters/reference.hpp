#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "meshckpt/table_stacking.hpp"

/// What each adapter means, written serially and an element at a time.
namespace meshckpt::test {

using Numbers = std::vector<std::int32_t>;

/// A whole tensor.
struct Grid {
  Shape shape = {};
  Numbers numbers = {};
  std::optional<TableStacking> stacking = {};

  [[nodiscard]] static Grid of(const Shape& shape, const std::function<std::int32_t(Shape index)>& element);
  /// `first`, `first + 1` and so on.
  [[nodiscard]] static Grid counting(const Shape& shape, std::int32_t first = 1);

  [[nodiscard]] std::int32_t at(const Shape& index) const;
  [[nodiscard]] Grid cut(const Box& box) const;
  [[nodiscard]] Grid cut(std::size_t dimension, std::int64_t start, std::int64_t size) const;
  [[nodiscard]] Grid resized(const Shape& to, std::int32_t padding = 0) const;
  [[nodiscard]] Grid transposed(const std::vector<int>& order) const;
  [[nodiscard]] Grid layer(std::size_t dimension, std::int64_t position) const;
  [[nodiscard]] Grid table(const StackedTable& table) const;
};

using Model = std::map<std::string, Grid>;

[[nodiscard]] Grid concatenated(const std::vector<Grid>& parts, std::size_t dimension);
[[nodiscard]] Grid stacked(const std::vector<Grid>& layers, std::size_t dimension);
[[nodiscard]] Grid stacked_tables(const TableStacking& stacking, const Model& tables);

}  // namespace meshckpt::test
