#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "meshckpt/value.hpp"
#include "plan/plan.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

class Channel;

/// Reads the bytes of a source that do not lie in the files of its inventory. The const functions are for any thread.
class StoredElsewhere {
 public:
  virtual ~StoredElsewhere() = default;

  /// As `SourceReader::read`. `checksums` may be empty.
  virtual void read(std::span<const Span> spans, std::span<const std::uint64_t> checksums,
                    std::span<std::byte> out) const = 0;
  /// One that the abridged inventory lists, or that one of the next two functions has brought here.
  [[nodiscard]] virtual Bytes read(const StoredBlob& blob) const = 0;

  /// Collective. Each rank gets those that it names.
  virtual void bring(Channel& channel, std::span<const StoredBlob> blobs) = 0;
  /// Collective. Every rank gets all, which rank 0 lists. It costs a large job dearly.
  virtual void bring_all(Channel& channel, std::span<const StoredBlob> all) = 0;
  /// Only after that.
  [[nodiscard]] virtual std::span<const StoredBlob> all_blobs() const = 0;
};

}  // namespace meshckpt::internal
