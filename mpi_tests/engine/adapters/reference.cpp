#include "engine/adapters/reference.hpp"

namespace meshckpt::test {
namespace {

std::int64_t row_in_stack(const TableStacking& stacking, const StackedTable& table, std::int64_t row) {
  return (row + table.rotation) % stacking.shards * stacking.rows_per_shard + table.offset + row / stacking.shards;
}

}  // namespace

Grid Grid::of(const Shape& shape, const std::function<std::int32_t(Shape index)>& element) {
  Grid grid{shape};
  Shape index(shape.size(), 0);
  for (std::int64_t left = Box::whole(shape).size(); left > 0; --left) {
    grid.numbers.push_back(element(index));
    for (std::size_t d = shape.size(); d-- > 0 && ++index[d] == shape[d];) index[d] = 0;
  }
  return grid;
}

Grid Grid::counting(const Shape& shape, std::int32_t first) {
  return of(shape, [&](const Shape&) { return first++; });
}

std::int32_t Grid::at(const Shape& index) const {
  std::int64_t flat = 0;
  for (std::size_t d = 0; d < shape.size(); ++d) flat = flat * shape[d] + index[d];
  return numbers.at(flat);
}

Grid Grid::cut(const Box& box) const {
  return of(box.shape, [&](Shape index) {
    for (std::size_t d = 0; d < index.size(); ++d) index[d] += box.start[d];
    return at(index);
  });
}

Grid Grid::cut(std::size_t dimension, std::int64_t start, std::int64_t size) const {
  Box box = Box::whole(shape);
  box.start[dimension] = start;
  box.shape[dimension] = size;
  return cut(box);
}

Grid Grid::resized(const Shape& to, std::int32_t padding) const {
  return of(to, [&](const Shape& index) {
    for (std::size_t d = 0; d < index.size(); ++d) {
      if (index[d] >= shape[d]) return padding;
    }
    return at(index);
  });
}

Grid Grid::transposed(const std::vector<int>& order) const {
  Shape to(shape.size());
  for (std::size_t d = 0; d < to.size(); ++d) to[d] = shape[order[d]];
  return of(to, [&](const Shape& index) {
    Shape from(index.size());
    for (std::size_t d = 0; d < index.size(); ++d) from[order[d]] = index[d];
    return at(from);
  });
}

Grid Grid::layer(std::size_t dimension, std::int64_t position) const {
  Grid result = cut(dimension, position, 1);
  result.shape.erase(result.shape.begin() + static_cast<int>(dimension));
  return result;
}

Grid Grid::table(const StackedTable& table) const {
  return of({table.rows, table.columns}, [&](const Shape& index) {
    return at({row_in_stack(stacking.value(), table, index[0]), index[1]});
  });
}

Grid concatenated(const std::vector<Grid>& parts, std::size_t dimension) {
  Shape shape = parts.front().shape;
  shape[dimension] = 0;
  for (const Grid& part : parts) shape[dimension] += part.shape[dimension];
  return Grid::of(shape, [&](Shape index) {
    auto part = parts.begin();
    for (; index[dimension] >= part->shape[dimension]; ++part) index[dimension] -= part->shape[dimension];
    return part->at(index);
  });
}

Grid stacked(const std::vector<Grid>& layers, std::size_t dimension) {
  std::vector<Grid> parts = layers;
  for (Grid& part : parts) part.shape.insert(part.shape.begin() + static_cast<int>(dimension), 1);
  return concatenated(parts, dimension);
}

Grid stacked_tables(const TableStacking& stacking, const Model& tables) {
  Grid stack = Grid::of({stacking.shards * stacking.rows_per_shard, stacking.columns}, [](const Shape&) { return 0; });
  for (const StackedTable& table : stacking.tables) {
    for (std::int64_t row = 0; row < table.rows; ++row) {
      for (std::int64_t column = 0; column < table.columns; ++column) {
        stack.numbers.at(row_in_stack(stacking, table, row) * stacking.columns + column) =
            tables.at(table.name).at({row, column});
      }
    }
  }
  stack.stacking = stacking;
  return stack;
}

}  // namespace meshckpt::test
