#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bench/workload/options.hpp"
#include "meshckpt/box.hpp"

namespace meshckpt::bench {

inline constexpr std::int64_t bfloat16_bytes = 2;

/// A bfloat16 vector or matrix.
struct ModelTensor {
  std::string name;
  Shape shape;
  /// The dimension that tensor parallelism splits, if any.
  std::optional<int> tp_dimension;
  /// The pipeline holds it together with this layer.
  int layer = 0;

  [[nodiscard]] std::int64_t bytes() const { return Box::whole(shape).size() * bfloat16_bytes; }
  /// The dimension that the layout "fsdp", "tp" or "dp" splits, if any.
  [[nodiscard]] std::optional<int> split_dimension(std::string_view layout) const;
};

using Model = std::vector<ModelTensor>;

[[nodiscard]] std::vector<std::string> model_names();
[[nodiscard]] Model make_model(const ModelOptions& options);
[[nodiscard]] std::int64_t total_bytes(const Model& model);

}  // namespace meshckpt::bench
