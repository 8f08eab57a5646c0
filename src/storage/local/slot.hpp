#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "device/host_buffer.hpp"
#include "storage/local/local_record.hpp"

namespace meshckpt::internal {

/// A rank's file for one local step after another. Using it again spares the cost of new pages, and of pinning them.
/// The file outlives this object.
class Slot {
 public:
  /// Creates the file under its spare name, and takes the space for `bytes` of blocks.
  Slot(std::filesystem::path spare_name, std::int64_t bytes);

  [[nodiscard]] std::int64_t bytes() const noexcept { return bytes_; }
  /// On tmpfs, the file's own pages. Null elsewhere: storing to the pages of a disk's file would stall on each.
  [[nodiscard]] const std::shared_ptr<HostBuffer>& mapping() const noexcept { return mapping_; }
  /// False if somebody has deleted, replaced or truncated the file.
  [[nodiscard]] bool is_intact() const;

  /// Stores `blocks`, unless they are the mapping, and the record of a file that is to be named `name`.
  void write(std::span<const std::byte> blocks, const LocalRecord& record, const std::filesystem::path& name,
             const std::function<void()>& on_progress) const;
  void publish(const std::filesystem::path& name);
  /// Gives the file its spare name again. It must have that before its blocks change.
  void retire();
  void remove() const;

 private:
  std::filesystem::path spare_name_;
  std::filesystem::path path_;
  std::int64_t bytes_;
  std::uint64_t inode_ = 0;
  std::shared_ptr<HostBuffer> mapping_;
};

}  // namespace meshckpt::internal
