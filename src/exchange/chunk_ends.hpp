#pragma once

#include <cstddef>
#include <span>

#include "plan/plan.hpp"

namespace meshckpt::internal {

/// Where gathered chunks go. It sees every round in order, also those in which this rank owns nothing.
class ChunkSink {
 public:
  virtual ~ChunkSink() = default;

  /// Host memory in which the chunk of `round` should be assembled, if the sink wants to keep it.
  [[nodiscard]] virtual std::byte* destination(const Round& /*round*/) { return nullptr; }
  virtual void write(const Round& round, std::span<const std::byte> chunk) = 0;
  /// In place of `write` once this rank has failed.
  virtual void skip(const Round& /*round*/) {}
};

/// Where the chunks to scatter come from. It sees only rounds in which this rank owns one.
class ChunkSupplier {
 public:
  virtual ~ChunkSupplier() = default;

  virtual void read(const Round& round, std::span<std::byte> chunk) = 0;
};

}  // namespace meshckpt::internal
