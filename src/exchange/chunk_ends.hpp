#pragma once

#include <cstddef>
#include <span>

#include "plan/plan.hpp"

namespace meshckpt::internal {

/// Where gathered chunks go. It sees every step in order, also those in which this rank owns nothing.
class ChunkSink {
 public:
  virtual ~ChunkSink() = default;

  /// Host memory in which the chunk of `step` should be assembled, if the sink wants to keep it.
  [[nodiscard]] virtual std::byte* destination(const Step& /*step*/) { return nullptr; }
  virtual void write(const Step& step, std::span<const std::byte> chunk) = 0;
  /// In place of `write` once this rank has failed.
  virtual void skip(const Step& /*step*/) {}
};

/// Where the chunks to scatter come from. It sees only steps in which this rank owns one.
class ChunkSource {
 public:
  virtual ~ChunkSource() = default;

  virtual void read(const Step& step, std::span<std::byte> chunk) = 0;
};

}  // namespace meshckpt::internal
