#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "storage/format/inventory.hpp"
#include "storage/read/source_reader.hpp"

namespace meshckpt::internal {

/// Local. Reads any part of a stored tensor, touching only the blocks that hold it. It keeps one block, so that small
/// reads in order cost no more than one large one. The inventory must outlive it.
class TensorBytes {
 public:
  explicit TensorBytes(const Inventory& inventory) : inventory_(inventory), source_(inventory) {}

  /// Fills `out` with the tensor's bytes from `begin`.
  void read(std::uint32_t tensor, std::int64_t begin, std::span<std::byte> out);
  /// Fills `out`, which is of its size, with a box that lies within the tensor.
  void read(std::uint32_t tensor, const Box& box, std::span<std::byte> out);

  [[nodiscard]] SourceReader& source() noexcept { return source_; }

 private:
  std::span<const std::byte> block(std::uint32_t tensor, std::int64_t begin);

  const Inventory& inventory_;
  SourceReader source_;
  Bytes block_;
  /// The tensor and the offset of `block_`.
  std::optional<std::pair<std::uint32_t, std::int64_t>> held_;
};

}  // namespace meshckpt::internal
