#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "storage/format/envelope.hpp"
#include "storage/hdf5/hdf5.hpp"
#include "storage/posix/file.hpp"

namespace meshckpt::internal {

/// An HDF5 file in memory, without the gaps that its datasets' bytes will fill.
///
/// HDF5 builds it through a file driver of our own. So HDF5 never meets a failing disk while it creates a file, which
/// it does not survive well; datasets lie where the plan wants them; and an image serves for any number of saves, on
/// any thread.
class FileImage {
 public:
  /// The size of the file.
  [[nodiscard]] std::int64_t bytes() const noexcept { return end_; }

  /// Creates the HDF5 file in an empty image, or opens the one that is there. The image must outlive the handle.
  [[nodiscard]] hdf5::Handle open(const hdf5::Scope& scope);

  /// While it is open: leaves the file empty from its present end to `offset`, and puts bytes of our own there.
  void leave_gap_until(std::int64_t offset, std::span<const std::byte> followed_by = {});
  /// While it is open: the next dataset that HDF5 allocates gets this place, within a gap.
  void place_next_dataset(std::int64_t offset) noexcept { next_dataset_ = offset; }

  /// Puts bytes of our own in a gap.
  void put(std::int64_t offset, std::span<const std::byte> bytes);

  /// Makes the envelope cover bytes that others write into a gap.
  void cover(const Envelope::Range& range) { covered_.push_back(range); }

  /// Writes all but the gaps.
  void write_to(const File& file) const;

 private:
  struct Driver;
  struct Stretch {
    std::int64_t offset = 0;
    std::vector<std::byte> bytes;
  };

  [[nodiscard]] Stretch& stretch_at(std::int64_t offset);

  /// Sorted, with gaps between them.
  std::vector<Stretch> stretches_ = {Stretch{}};
  std::vector<Envelope::Range> covered_;
  /// HDF5 allocates from here on.
  std::int64_t free_from_ = 0;
  std::int64_t end_ = 0;
  std::optional<std::int64_t> next_dataset_;
};

}  // namespace meshckpt::internal
