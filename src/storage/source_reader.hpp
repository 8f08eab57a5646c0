#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "meshckpt/value.hpp"
#include "storage/inventory.hpp"

namespace meshckpt::internal {

/// Local. Reads the bytes that an inventory lists, and checks them where there are checksums.
/// Files are opened as they are needed. The inventory must outlive the reader.
class SourceReader {
 public:
  explicit SourceReader(const Inventory& inventory);
  ~SourceReader();
  SourceReader(const SourceReader&) = delete;
  SourceReader& operator=(const SourceReader&) = delete;

  /// Fills `out` with a tensor's stored bytes from `begin`. The range must be whole blocks.
  /// Damage throws `corrupt`, with the tensor as its subject.
  void read(std::uint32_t tensor, std::int64_t begin, std::span<std::byte> out);
  /// A hint that this range is read soon.
  void prefetch(std::uint32_t tensor, std::int64_t begin, std::int64_t bytes);

  [[nodiscard]] Bytes read(const StoredBlob& blob);

 private:
  struct OpenFiles;
  const Inventory& inventory_;
  std::unique_ptr<OpenFiles> open_;
};

}  // namespace meshckpt::internal
