#include "engine/adapters/random_change.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

namespace meshckpt::test {

RandomChange::RandomChange(Draw draw, std::string prefix)
    : draw_(std::move(draw)), prefix_(std::move(prefix)), current_(new_name()) {
  Shape shape(draw_(0, 3));
  for (std::int64_t& extent : shape) extent = draw_(0, 15) == 15 ? 0 : draw_(1, shape.size() < 3 ? 13 : 5);
  store(current_, shape);
}

void RandomChange::add(ChangeKind kind) {
  switch (kind) {
    case ChangeKind::rename:
      return rename_to(new_name());
    case ChangeKind::resize:
      return resize();
    case ChangeKind::concatenate:
      return concatenate();
    case ChangeKind::split:
      return split();
    case ChangeKind::stack:
      return stack();
    case ChangeKind::unstack:
      return unstack();
    case ChangeKind::transpose:
      return transpose();
    case ChangeKind::restack_tables:
      return restack_tables();
  }
}

void RandomChange::resize() {
  need_dimensions(1, 9);
  const Grid grid = take(current_);
  const auto [dimension, argument] = draw_dimension(grid.shape.size());
  Shape shape = grid.shape;
  shape[dimension] = draw_(0, shape[dimension] + 4);
  expected_[current_] = grid.resized(shape);
  steps_.push_back(adapters::resize(current_, argument, shape[dimension]));
}

void RandomChange::concatenate() {
  need_dimensions(1, 9);
  Shape shape = expected_[current_].shape;
  const auto [dimension, argument] = draw_dimension(shape.size());
  std::vector<std::string> names{current_};
  for (auto more = draw_(0, 2); more > 0; --more) {
    shape[dimension] = draw_(0, 4);
    store(*names.insert(names.begin() + draw_(0, std::ssize(names)), new_name()), shape);
  }
  std::vector<Grid> parts(names.size());
  std::ranges::transform(names, parts.begin(), [&](const std::string& name) { return take(name); });
  current_ = new_name();
  expected_[current_] = concatenated(parts, dimension);
  steps_.push_back(adapters::concatenate(names, current_, argument));
}

void RandomChange::split() {
  need_dimensions(1, 9);
  const Grid grid = take(current_);
  const auto [dimension, argument] = draw_dimension(grid.shape.size());
  std::vector<std::string> names(draw_(1, 3));
  Shape sizes;
  std::int64_t start = 0;
  for (std::string& name : names) {
    const std::int64_t left = grid.shape[dimension] - start;
    sizes.push_back(&name == &names.back() ? left : draw_(0, left));
    name = new_name();
    expected_[name] = grid.cut(dimension, start, sizes.back());
    start += sizes.back();
  }
  steps_.push_back(adapters::split(current_, names, argument, sizes));
  current_ = names[draw_(0, std::ssize(names) - 1)];
}

void RandomChange::stack() {
  const Shape shape = expected_[current_].shape;
  const auto [dimension, argument] = draw_dimension(shape.size() + 1);
  const std::string stem = new_name();
  const std::int64_t count = draw_(1, shape.size() < 2 ? 12 : 3);
  const std::int64_t own = draw_(0, count - 1);
  rename_to(stem + "." + std::to_string(own));
  std::vector<Grid> layers;
  for (std::int64_t i = 0; i < count; ++i) {
    if (i != own) store(stem + "." + std::to_string(i), shape);
    layers.push_back(take(stem + "." + std::to_string(i)));
  }
  current_ = stem;
  expected_[stem] = stacked(layers, dimension);
  steps_.push_back(adapters::stack(stem + ".#", stem, argument));
}

void RandomChange::unstack() {
  need_dimensions(1, 9);
  Grid grid = take(current_);
  const auto [dimension, argument] = draw_dimension(grid.shape.size());
  if (grid.shape[dimension] == 0) {
    Shape shape = grid.shape;
    shape[dimension] = 2;
    grid = grid.resized(shape);
    steps_.push_back(adapters::resize(current_, argument, 2));
  }
  const std::string stem = new_name() + ".";
  for (std::int64_t i = 0; i < grid.shape[dimension]; ++i)
    expected_[stem + std::to_string(i)] = grid.layer(dimension, i);
  steps_.push_back(adapters::unstack(current_, stem + "#", argument));
  current_ = stem + std::to_string(draw_(0, grid.shape[dimension] - 1));
}

void RandomChange::transpose() {
  const Grid grid = take(current_);
  std::vector<int> order(grid.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const bool reverse = draw_(0, 3) == 0;
  for (std::int64_t i = 0; !reverse && i < std::ssize(order); ++i) std::swap(order[i], order[draw_(0, i)]);
  expected_[current_] = grid.transposed(order);
  steps_.push_back(adapters::transpose(current_, reverse ? std::vector<int>() : order));
}

void RandomChange::restack_tables() {
  need_dimensions(2, 2);
  std::vector<StackedTable> tables;
  if (const auto stacking = expected_[current_].stacking) {
    const Grid stack = take(current_);
    tables = stacking->tables;
    for (const StackedTable& table : tables) expected_[table.name] = stack.table(table);
    if (draw_(0, 2) == 0) {
      current_ = tables.front().name;
      return steps_.push_back(adapters::restack_tables());
    }
  } else {
    tables.push_back({current_, expected_[current_].shape[0], expected_[current_].shape[1]});
  }
  if (draw_(0, 1) == 1) {
    const StackedTable& added = *tables.insert(tables.begin(), {new_name(), draw_(0, 30), draw_(1, 4)});
    store(added.name, {added.rows, added.columns});
  }
  const TableStacking stacking = draw_stacking(tables);
  const Grid stack = stacked_tables(stacking, expected_);
  for (const StackedTable& table : tables) take(table.name);
  current_ = new_name();
  expected_[current_] = stack;
  steps_.push_back(adapters::restack_tables({{current_, stacking}}));
}

TableStacking RandomChange::draw_stacking(std::vector<StackedTable> tables) {
  TableStacking stacking = TableStacking::pack(draw_(1, 9), std::move(tables));
  std::int64_t gaps = 0;
  for (StackedTable& table : stacking.tables) {
    gaps += draw_(0, 1);
    table.offset += gaps;
    table.rotation = draw_(0, 10);
  }
  stacking.rows_per_shard += gaps + draw_(0, 1);
  stacking.columns += draw_(0, 2);
  return stacking;
}

std::string RandomChange::new_name() {
  return prefix_ + "t" + std::to_string(names_++);
}

void RandomChange::store(const std::string& name, const Shape& shape) {
  const Grid grid = Grid::counting(shape, next_number_);
  next_number_ += static_cast<std::int32_t>(grid.numbers.size());
  stored_[name] = expected_[name] = grid;
}

Grid RandomChange::take(const std::string& name) {
  return std::move(expected_.extract(name).mapped());
}

void RandomChange::rename_to(const std::string& name) {
  expected_[name] = take(current_);
  steps_.push_back(adapters::rename(std::exchange(current_, name), name));
}

void RandomChange::need_dimensions(std::size_t least, std::size_t most) {
  while (expected_[current_].shape.size() < least) stack();
  while (expected_[current_].shape.size() > most) unstack();
}

std::pair<std::size_t, int> RandomChange::draw_dimension(std::size_t count) {
  const auto position = static_cast<int>(draw_(0, static_cast<std::int64_t>(count) - 1));
  return {position, draw_(0, 1) == 0 ? position : position - static_cast<int>(count)};
}

ManyChanges::ManyChanges(const Draw& draw) {
  for (int i = 0; i < 12 * change_kinds; ++i) {
    RandomChange change(draw, "case" + std::to_string(i) + "/");
    change.add(static_cast<ChangeKind>(i % change_kinds));
    for (int more = i / change_kinds % 4; more > 0; --more) change.add(draw_kind(draw));
    stored.insert(change.stored().begin(), change.stored().end());
    expected.insert(change.expected().begin(), change.expected().end());
    adapters.push_back(change.adapter());
  }
}

Draw seeded_draw(unsigned seed) {
  return [engine = std::make_shared<std::mt19937_64>(seed)](std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>((*engine)() % static_cast<std::uint64_t>(high - low + 1));
  };
}

ChangeKind draw_kind(const Draw& draw) {
  return static_cast<ChangeKind>(draw(0, change_kinds - 1));
}

Box draw_box(const Draw& draw, const Shape& shape) {
  Box box = Box::whole(shape);
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 0) continue;
    box.start[d] = draw(0, shape[d] - 1);
    box.shape[d] = draw(1, shape[d] - box.start[d]);
  }
  return box;
}

}  // namespace meshckpt::test
