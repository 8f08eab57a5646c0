#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "meshckpt/box.hpp"
#include "meshckpt/layout.hpp"

namespace meshckpt::internal {

/// The arithmetic of a mesh, without MPI. An unknown axis or rank throws `invalid_argument`.
class MeshShape {
 public:
  /// Resolves -1. Throws unless the names are distinct and usable in a layout, and the sizes multiply to `ranks`.
  MeshShape(std::vector<Axis> axes, int ranks);

  [[nodiscard]] const std::vector<Axis>& axes() const noexcept { return axes_; }
  [[nodiscard]] int ranks() const noexcept { return ranks_; }
  [[nodiscard]] std::size_t axis_index(std::string_view name) const;
  /// How far apart neighbours along each axis are, in ranks.
  [[nodiscard]] const std::vector<int>& strides() const noexcept { return strides_; }
  [[nodiscard]] std::vector<int> coordinates(int rank) const;

  [[nodiscard]] Box local_box(const Shape& shape, const Layout& layout, int rank) const;
  [[nodiscard]] std::vector<std::vector<int>> replica_groups(const Layout& layout) const;

 private:
  std::vector<Axis> axes_;
  std::vector<int> strides_;
  int ranks_;
};

/// "data=4 x model=2".
[[nodiscard]] std::string format_axes(const std::vector<Axis>& axes);

}  // namespace meshckpt::internal
