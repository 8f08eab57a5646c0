#pragma once

#include <cstdint>
#include <span>

#include "comm/channel.hpp"
#include "device/copier.hpp"
#include "device/host_buffer.hpp"

namespace meshckpt::internal {

/// Hashes the elements of views, in any memory and with any strides, through a small buffer.
class Fingerprinter {
 public:
  Fingerprinter(Channel& channel, Copier& copier);

  /// Equal for views of equal shapes and bits, however they lie in memory.
  [[nodiscard]] std::uint64_t of(const View& view);

 private:
  Channel& channel_;
  Copier& copier_;
  HostBuffer scratch_;
};

}  // namespace meshckpt::internal
