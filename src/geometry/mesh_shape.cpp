#include "geometry/mesh_shape.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "geometry/parsing.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal {
namespace {

void check_mesh_axes(const std::vector<Axis>& axes) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    check_axis_name(axis->name);
    if (std::any_of(axes.begin(), axis, [&](const Axis& earlier) { return earlier.name == axis->name; })) {
      fail(ErrorCode::invalid_argument, R"(mesh {} has axis "{}" twice)", format_axes(axes), axis->name);
    }
    if (axis->size < 1 && axis->size != -1) {
      fail(ErrorCode::invalid_argument,
           R"(axis "{}" has size {}: give a positive size, or -1 for the ranks that are left)", axis->name, axis->size);
    }
  }
  if (std::count_if(axes.begin(), axes.end(), [](const Axis& axis) { return axis.size == -1; }) > 1) {
    fail(ErrorCode::invalid_argument, "mesh {} has more than one axis of size -1", format_axes(axes));
  }
}

void resolve_axis_sizes(std::vector<Axis>& axes, int ranks) {
  Axis* open = nullptr;
  int left = ranks;
  bool divides = ranks > 0;
  for (Axis& axis : axes) {
    if (axis.size == -1) {
      open = &axis;
    } else {
      divides = divides && left % axis.size == 0;
      left /= axis.size;
    }
  }
  if (!divides || (open == nullptr && left != 1)) {
    fail(ErrorCode::invalid_argument, "mesh {} does not fit {} rank{}: its sizes must multiply to the number of ranks",
         format_axes(axes), ranks, ranks == 1 ? "" : "s");
  }
  if (open != nullptr) open->size = left;
}

void check_mesh_rank(int rank, int ranks) {
  if (rank < 0 || rank >= ranks) fail(ErrorCode::invalid_argument, "there is no rank {} in a mesh of {}", rank, ranks);
}

/// A layout that splits nothing fits any shape.
void check_layout_fits(const Layout& layout, const Shape& shape) {
  const auto& dimensions = layout.dimensions();
  if (dimensions.size() <= shape.size()) return;
  if (std::all_of(dimensions.begin(), dimensions.end(), [](const auto& axes) { return axes.empty(); })) return;
  fail(ErrorCode::invalid_argument, R"(layout "{}" has more dimensions than shape {})", to_string(layout),
       format_shape(shape));
}

}  // namespace

MeshShape::MeshShape(std::vector<Axis> axes, int ranks) : axes_(std::move(axes)), ranks_(ranks) {
  check_mesh_axes(axes_);
  resolve_axis_sizes(axes_, ranks_);
  int stride = ranks_;
  for (const Axis& axis : axes_) strides_.push_back(stride /= axis.size);
}

std::size_t MeshShape::axis_index(std::string_view name) const {
  for (std::size_t index = 0; index < axes_.size(); ++index) {
    if (axes_[index].name == name) return index;
  }
  fail(ErrorCode::invalid_argument, R"(unknown axis "{}": the mesh is {})", printable(name), format_axes(axes_));
}

std::vector<int> MeshShape::coordinates(int rank) const {
  check_mesh_rank(rank, ranks_);
  std::vector<int> position(axes_.size());
  for (std::size_t i = 0; i < axes_.size(); ++i) position[i] = rank / strides_[i] % axes_[i].size;
  return position;
}

Box MeshShape::local_box(const Shape& shape, const Layout& layout, int rank) const {
  check_mesh_rank(rank, ranks_);
  check_shape(shape, 1);
  check_layout_fits(layout, shape);
  Box box = Box::whole(shape);
  for (std::size_t d = 0; d < layout.dimensions().size(); ++d) {
    for (const std::string& name : layout.dimensions()[d]) {
      const std::size_t axis = axis_index(name);
      const std::int64_t chunk = ceil_div(box.shape[d], axes_[axis].size);
      const std::int64_t skipped = std::min(chunk * (rank / strides_[axis] % axes_[axis].size), box.shape[d]);
      box.start[d] += skipped;
      box.shape[d] = std::min(chunk, box.shape[d] - skipped);
    }
  }
  return box;
}

std::vector<std::vector<int>> MeshShape::replica_groups(const Layout& layout) const {
  std::vector<bool> splits(axes_.size(), false);
  for (const std::vector<std::string>& names : layout.dimensions()) {
    for (const std::string& name : names) splits[axis_index(name)] = true;
  }
  std::vector<std::vector<int>> groups;
  for (int rank = 0; rank < ranks_; ++rank) {
    std::size_t group = 0;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      if (!splits[i]) group = group * axes_[i].size + rank / strides_[i] % axes_[i].size;
    }
    if (group >= groups.size()) groups.resize(group + 1);
    groups[group].push_back(rank);
  }
  return groups;
}

std::string format_axes(const std::vector<Axis>& axes) {
  std::string text;
  for (const Axis& axis : axes)
    text += fmt::format("{}{}={}", text.empty() ? "" : " x ", printable(axis.name), axis.size);
  return axes.empty() ? "(no axes)" : text;
}

}  // namespace meshckpt::internal
