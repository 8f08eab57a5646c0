#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "meshckpt/version.hpp"

namespace meshckpt {

/// Says which mesh axes split each dimension of a tensor.
///
/// A dimension is split by its axes in the order written, each by ceiling division, so shards may be uneven or empty.
/// Dimensions past the last one listed are not split. Mesh axes that are not named replicate the tensor.
class Layout {
 public:
  /// Fully replicated.
  Layout() = default;
  /// The axes of each dimension. Throws if an axis is used twice.
  explicit Layout(std::vector<std::vector<std::string>> dimensions);

  /// Reads "data+model, -": dimensions between commas, axes joined by "+", and "-" or "unsharded" for none.
  /// A trailing comma is allowed. Throws if the text is malformed.
  [[nodiscard]] static Layout parse(std::string_view text);

  [[nodiscard]] const std::vector<std::vector<std::string>>& dimensions() const noexcept { return dimensions_; }

  friend bool operator==(const Layout&, const Layout&) = default;

 private:
  std::vector<std::vector<std::string>> dimensions_;
};

/// The text that `Layout::parse` reads back.
[[nodiscard]] std::string to_string(const Layout& layout);

/// One named dimension of a mesh. At most one axis may have size -1, which takes the ranks that are left.
struct Axis {
  std::string name = {};
  int size = -1;

  friend bool operator==(const Axis&, const Axis&) = default;
};

}  // namespace meshckpt
