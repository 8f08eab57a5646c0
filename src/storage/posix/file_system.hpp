#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace meshckpt::internal {

enum class FileSystemKind : std::uint8_t {
  unknown,
  /// ext4 or XFS, also under a container's overlay.
  plain_disk,
  /// Any other on this host's own disks.
  other_disk,
  memory,
  nfs,
  lustre,
  gpfs,
  beegfs,
  cephfs,
  glusterfs,
  moosefs,
};

struct FileSystem {
  FileSystemKind kind = FileSystemKind::unknown;
  /// What it calls its block size.
  std::int64_t block_bytes = 0;
};

/// Of a FUSE client, by its entry in the table of mounts.
[[nodiscard]] FileSystemKind kind_of_mount(std::string_view type, std::string_view source);

/// The one that `path` is on, or would be.
[[nodiscard]] FileSystem file_system_of(const std::filesystem::path& path);

/// Whether `path` is, or would be, on a file system that no other host can change.
[[nodiscard]] bool is_on_local_storage(const std::filesystem::path& path);

}  // namespace meshckpt::internal
