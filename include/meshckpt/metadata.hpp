#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "meshckpt/box.hpp"
#include "meshckpt/dtype.hpp"

namespace meshckpt {

using Metrics = std::map<std::string, double>;
using Attributes = std::map<std::string, std::string>;

/// What a source says about itself. Sources other than checkpoints have attributes at most.
struct Metadata {
  /// 0 if the source is not a checkpoint.
  int format_version = 0;
  std::optional<std::int64_t> step = {};
  /// When the save began.
  std::chrono::system_clock::time_point time = {};
  /// The number of ranks that saved it.
  int ranks = 0;
  Metrics metrics = {};
  Attributes attributes = {};
};

/// A stored tensor.
struct TensorInfo {
  std::string name = {};
  Shape shape = {};
  /// The stored dtype; nothing if this release does not know it.
  std::optional<DType> dtype = {};
  /// The stored dtype's name and width, known or not.
  std::string dtype_name = {};
  std::int64_t element_bytes = 0;
  /// The dtype in memory, if it was saved with `Tensor::stored_as`.
  std::optional<DType> original_dtype = {};
  /// From `Tensor::annotated`.
  Attributes annotations = {};

  /// The stored size.
  [[nodiscard]] std::int64_t bytes() const { return Box::whole(shape).size() * element_bytes; }
};

}  // namespace meshckpt
