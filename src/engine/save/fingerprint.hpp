#pragma once

#include <cstdint>
#include <span>
#include <vector>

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
  /// The same for each of `views`, but small ones on a device share one wait for their copies.
  [[nodiscard]] std::vector<std::uint64_t> of_each(std::span<const View> views);

 private:
  Channel& channel_;
  Copier& copier_;
  HostBuffer scratch_;
};

}  // namespace meshckpt::internal
