#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "storage/posix/file.hpp"

/// A record in the header of each file of a checkpoint, with checksums of all that lies around the data: HDF5's own
/// structures, their unused space included. A restore does not need it. It lets `verify` account for every byte.
namespace meshckpt::internal {

struct Envelope {
  static constexpr std::int64_t offset = 2080;

  struct Range {
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
    std::uint64_t checksum = 0;
  };

  std::int64_t file_bytes = 0;
  std::vector<Range> ranges;

  /// The size of the record itself.
  [[nodiscard]] std::int64_t bytes() const noexcept;
};

void write_envelope(const File& file, const Envelope& envelope);

/// Throws `corrupt` unless the record is sound, and its ranges lie within `file_bytes`.
[[nodiscard]] Envelope read_envelope(const File& file);

/// The checksum of a range of any size, in bounded memory.
[[nodiscard]] std::uint64_t checksum_of_range(const File& file, std::int64_t offset, std::int64_t bytes);

}  // namespace meshckpt::internal
