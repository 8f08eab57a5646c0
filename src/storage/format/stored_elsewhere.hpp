#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "meshckpt/value.hpp"
#include "plan/plan.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

/// Reads the bytes of a source that do not lie in the files of its inventory. For any number of threads.
class StoredElsewhere {
 public:
  virtual ~StoredElsewhere() = default;

  /// As `SourceReader::read`. `checksums` may be empty.
  virtual void read(std::span<const Span> spans, std::span<const std::uint64_t> checksums,
                    std::span<std::byte> out) const = 0;
  [[nodiscard]] virtual Bytes read(const StoredBlob& blob) const = 0;
  /// All of them, even where the inventory is abridged.
  [[nodiscard]] virtual std::span<const StoredBlob> blobs() const = 0;
};

}  // namespace meshckpt::internal
