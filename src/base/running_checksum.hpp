#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

namespace meshckpt::internal {

/// The `checksum` of bytes that come in pieces. Sent to another rank, it goes on there.
class RunningChecksum {
 public:
  void add(std::span<const std::byte> piece);

  /// These two are of all pieces so far.
  [[nodiscard]] std::uint64_t value() const;
  [[nodiscard]] std::int64_t bytes() const noexcept { return bytes_; }

  static auto fields(auto& s) { return std::tie(s.state_, s.bytes_); }

 private:
  /// xxHash's, or empty before the first piece.
  std::vector<std::byte> state_;
  std::int64_t bytes_ = 0;
};

}  // namespace meshckpt::internal
