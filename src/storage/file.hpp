#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace meshckpt::internal {

/// An open file. Transfers are whole, whatever the system cuts short or interrupts, and failures throw.
class File {
 public:
  static constexpr std::int64_t direct_alignment = 4096;

  /// Refuses anything but a regular file: opening a FIFO could wait for good.
  [[nodiscard]] static File open_to_read(const std::filesystem::path& path);
  [[nodiscard]] static File open_to_write(const std::filesystem::path& path);
  /// Throws `already_exists` if it does.
  [[nodiscard]] static File create(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  /// Cannot report a failure, so a writer calls `close`.
  ~File();

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] std::int64_t size() const;

  /// Throws `corrupt` if the file ends first.
  void read(std::int64_t offset, std::span<std::byte> out) const;
  [[nodiscard]] std::string read_text(std::int64_t offset, std::int64_t bytes) const;
  /// Whether this byte is in the page cache. True if the system will not tell.
  [[nodiscard]] bool is_cached(std::int64_t offset) const noexcept;
  /// Reads past the page cache; the offset, the address and the size are multiples of `direct_alignment`. Returns how
  /// many bytes it got, which may be fewer, or nothing if the file system cannot read this way.
  [[nodiscard]] std::optional<std::int64_t> read_direct(std::int64_t offset, std::span<std::byte> out) const;

  void write(std::int64_t offset, std::span<const std::byte> bytes) const;
  /// Grows the file to `bytes`, and throws `no_space` now if they do not fit, as far as the file system can tell.
  void reserve(std::int64_t bytes) const;
  /// A hint that sends a written range on its way, so that the disk works while the next one is prepared.
  void start_writeback(std::int64_t offset, std::int64_t bytes) const;
  /// Waits until a range has left for the disk, and frees its pages. That does not make it durable.
  void finish_writeback(std::int64_t offset, std::int64_t bytes) const;
  void sync() const;
  void close();

 private:
  File(const std::filesystem::path& path, int flags);

  std::filesystem::path path_;
  int descriptor_ = -1;
};

/// Opens a file that another rank has just made or seen. NFS may take a moment to show it on this node.
[[nodiscard]] File open_when_visible(File (*open)(const std::filesystem::path&), const std::filesystem::path& path);

struct PathStatus {
  bool is_directory = false;
  std::uint64_t inode = 0;

  friend bool operator==(const PathStatus&, const PathStatus&) = default;
};

/// Follows symbolic links. Nothing only if the path is missing: any other failure throws.
[[nodiscard]] std::optional<PathStatus> examine(const std::filesystem::path& path);

/// The names in a directory, in no order; none if it is missing.
[[nodiscard]] std::vector<std::string> list_names(const std::filesystem::path& directory);

/// Repeats a call of std::filesystem that a signal has interrupted, as it can on Lustre, NFS and FUSE.
template <class Call>
std::error_code until_uninterrupted(Call call) {
  std::error_code failure;
  do {
    call(failure);
  } while (failure == std::errc::interrupted);
  return failure;
}

/// Makes the names in a directory durable.
void sync_directory(const std::filesystem::path& path);

/// Throws `already_exists` if it does.
void make_directory(const std::filesystem::path& path);

/// Makes a directory and those above it, durably. It may exist already.
void make_directories(const std::filesystem::path& path);

}  // namespace meshckpt::internal
