#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/adapters/reference.hpp"
#include "meshckpt/adapters.hpp"

namespace meshckpt::test {

/// Gives a number from `low` to `high`, both included.
using Draw = std::function<std::int64_t(std::int64_t low, std::int64_t high)>;

enum class ChangeKind { rename, resize, concatenate, split, stack, unstack, transpose, restack_tables };
inline constexpr int change_kinds = 8;

/// Random tensors, a chain of adapters, and what the serial reference makes of them. All names start with `prefix`.
class RandomChange {
 public:
  RandomChange(Draw draw, std::string prefix);

  /// Adds a step that works on a result of the step before.
  void add(ChangeKind kind);

  [[nodiscard]] const Model& stored() const { return stored_; }
  [[nodiscard]] const Model& expected() const { return expected_; }
  [[nodiscard]] Adapter adapter() const { return adapters::chain(steps_); }

 private:
  void resize();
  void concatenate();
  void split();
  void stack();
  void unstack();
  void transpose();
  void restack_tables();

  std::string new_name();
  void store(const std::string& name, const Shape& shape);
  Grid take(const std::string& name);
  void rename_to(const std::string& name);
  /// Stacks or unstacks until the current tensor has from `least` to `most` dimensions.
  void need_dimensions(std::size_t least, std::size_t most);
  /// A position among `count` dimensions, and the same as an argument, which may be negative.
  std::pair<std::size_t, int> draw_dimension(std::size_t count);
  TableStacking draw_stacking(std::vector<StackedTable> tables);

  Draw draw_;
  std::string prefix_;
  int names_ = 0;
  std::int32_t next_number_ = 1;
  std::string current_;
  Model stored_;
  Model expected_;
  std::vector<Adapter> steps_;
};

/// Many independent changes in one checkpoint, for tests on several ranks, which shrinking could not keep in step.
struct ManyChanges {
  explicit ManyChanges(const Draw& draw);

  Model stored;
  Model expected;
  /// The names of adapter N start with "caseN/".
  std::vector<Adapter> adapters;
};

[[nodiscard]] Draw seeded_draw(unsigned seed);
[[nodiscard]] ChangeKind draw_kind(const Draw& draw);
[[nodiscard]] Box draw_box(const Draw& draw, const Shape& shape);

}  // namespace meshckpt::test
