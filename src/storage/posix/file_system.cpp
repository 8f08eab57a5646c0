#include "storage/posix/file_system.hpp"

#include <linux/magic.h>
#include <mntent.h>
#include <sys/vfs.h>

#include <array>
#include <cerrno>
#include <memory>
#include <optional>
#include <string_view>

namespace meshckpt::internal {
namespace {

constexpr std::uint32_t zfs_magic = 0x2fc12fc1;
constexpr std::uint32_t lustre_magic = 0x0bd00bd0;
constexpr std::uint32_t gpfs_magic = 0x47504653;
constexpr std::uint32_t beegfs_magic = 0x19830326;
constexpr std::uint32_t ceph_magic = 0x00c36400;
constexpr std::uint32_t fuse_magic = 0x65735546;

/// Of the nearest folder that exists.
std::optional<struct statfs> describe_nearest(const std::filesystem::path& path) {
  struct statfs system {};
  std::error_code no_working_directory;
  for (auto at = std::filesystem::absolute(path, no_working_directory); ::statfs(at.c_str(), &system) != 0;
       at = at.parent_path()) {
    if (errno == ESTALE || !at.has_relative_path()) return std::nullopt;
  }
  return system;
}

FileSystemKind kind_of_magic(const struct statfs& system) {
  switch (static_cast<std::uint32_t>(system.f_type)) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
      return FileSystemKind::plain_disk;
    case BTRFS_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case SQUASHFS_MAGIC:
    case zfs_magic:
      return FileSystemKind::other_disk;
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
      return FileSystemKind::memory;
    case NFS_SUPER_MAGIC:
      return FileSystemKind::nfs;
    case lustre_magic:
      return FileSystemKind::lustre;
    case gpfs_magic:
      return FileSystemKind::gpfs;
    case beegfs_magic:
      return FileSystemKind::beegfs;
    case ceph_magic:
      return FileSystemKind::cephfs;
    default:
      return FileSystemKind::unknown;
  }
}

/// All FUSE clients have one magic number. A later mount hides the earlier ones above and at its place.
FileSystemKind kind_of_fuse_client(const std::filesystem::path& path) {
  std::error_code unresolved;
  const std::string folder = (std::filesystem::weakly_canonical(path, unresolved) / "").native();
  const std::unique_ptr<FILE, int (*)(FILE*)> mounts(::setmntent("/proc/self/mounts", "re"), ::endmntent);
  FileSystemKind kind = FileSystemKind::unknown;
  std::array<char, 8192> text{};
  for (mntent mount{}; mounts && ::getmntent_r(mounts.get(), &mount, text.data(), text.size()) != nullptr;) {
    const bool is_above = folder.starts_with((std::filesystem::path(mount.mnt_dir) / "").native());
    if (is_above) kind = kind_of_mount(mount.mnt_type, mount.mnt_fsname);
  }
  return kind;
}

}  // namespace

FileSystemKind kind_of_mount(std::string_view type, std::string_view source) {
  if (type == "fuse.ceph-fuse") return FileSystemKind::cephfs;
  if (type == "fuse.glusterfs") return FileSystemKind::glusterfs;
  // Newer kernels escape the '#', and glibc does not undo that.
  const bool is_moosefs = type == "fuse.mfs" || source.starts_with("mfs#") || source.starts_with(R"(mfs\043)");
  return is_moosefs ? FileSystemKind::moosefs : FileSystemKind::unknown;
}

FileSystem file_system_of(const std::filesystem::path& path) {
  const std::optional<struct statfs> system = describe_nearest(path);
  if (!system) return {};
  return {system->f_type == fuse_magic ? kind_of_fuse_client(path) : kind_of_magic(*system), system->f_bsize};
}

bool is_on_local_storage(const std::filesystem::path& path) {
  const std::optional<struct statfs> system = describe_nearest(path);
  const FileSystemKind kind = system ? kind_of_magic(*system) : FileSystemKind::unknown;
  return kind == FileSystemKind::plain_disk || kind == FileSystemKind::other_disk || kind == FileSystemKind::memory;
}

}  // namespace meshckpt::internal
