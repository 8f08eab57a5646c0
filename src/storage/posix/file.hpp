#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "device/host_buffer.hpp"

namespace meshckpt::internal {

/// A reading that bypasses the caches drops the file's pages from this host's, and then uses direct I/O if it can.
enum class Caching { allowed, bypassed };

/// An open file. Transfers are whole, whatever the system cuts short or interrupts, and failures throw. Any number of
/// threads may call its const functions at once.
class File {
 public:
  static constexpr std::int64_t direct_alignment = 4096;

  struct Status {
    std::int64_t bytes = 0;
    std::uint64_t inode = 0;
    std::uint64_t modified_ns = 0;
    /// Equal for two files of one host if one client of one file system serves both.
    std::uint64_t device = 0;
  };

  /// Refuses anything but a regular file: opening a FIFO could wait for good.
  [[nodiscard]] static File open_to_read(const std::filesystem::path& path, Caching caching = Caching::allowed);
  /// For reading too, as MPI-IO opens it: on BeeGFS a sync covers only the descriptors of one access mode.
  [[nodiscard]] static File open_to_write(const std::filesystem::path& path);
  /// Throws `already_exists` if it does.
  [[nodiscard]] static File create(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  /// Cannot report a failure, so a writer calls `close`.
  ~File();

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] Caching caching() const noexcept { return caching_; }
  [[nodiscard]] Status status() const;
  [[nodiscard]] std::int64_t size() const { return status().bytes; }

  /// Throws `corrupt` if the file ends first.
  void read(std::int64_t offset, std::span<std::byte> out) const;
  [[nodiscard]] std::string read_text(std::int64_t offset, std::int64_t bytes) const;
  /// Whether this byte is in the page cache. False for another user's file, of which Linux does not tell. True where
  /// files cannot be mapped, since such a file system keeps a cache of its own or none.
  [[nodiscard]] bool is_cached(std::int64_t offset) const noexcept;
  /// Reads past the page cache; the offset, the address and the size are multiples of `direct_alignment`. Returns how
  /// many bytes it got, which may be fewer, or nothing if the file system cannot read this way.
  [[nodiscard]] std::optional<std::int64_t> read_direct(std::int64_t offset, std::span<std::byte> out) const;
  /// The same at any alignment. It fills the start of `out`, and returns how many bytes that is.
  [[nodiscard]] std::int64_t read_past_cache(std::int64_t offset, std::span<std::byte> out) const;

  void write(std::int64_t offset, std::span<const std::byte> bytes) const;
  /// As `read_direct`.
  [[nodiscard]] std::optional<std::int64_t> write_direct(std::int64_t offset, std::span<const std::byte> bytes) const;
  /// Grows the file to `bytes`, and takes their space now. False if the file system cannot.
  [[nodiscard]] bool allocate(std::int64_t bytes) const;
  void resize(std::int64_t bytes) const;
  /// Its first `bytes` as memory, which outlives this object, and can be written if the file was opened for that.
  /// Touching a page that the file has lost meanwhile ends the process.
  [[nodiscard]] HostBuffer map(std::int64_t bytes) const;
  /// A hint that sends a written range on its way, so that the disk works while the next one is prepared.
  void start_writeback(std::int64_t offset, std::int64_t bytes) const;
  /// Waits until a range has left for the disk, and frees its pages. That does not make it durable.
  void finish_writeback(std::int64_t offset, std::int64_t bytes) const;
  /// Ends a writing: makes it durable, and leaves no page of the file in this host's cache.
  void sync_and_close();
  void close();

 private:
  struct Direct;

  template <class Transfer>
  [[nodiscard]] std::optional<std::int64_t> transfer_direct(std::string_view verb, Transfer transfer) const;
  void drop_cached_pages() const noexcept;

  File(const std::filesystem::path& path, int flags);

  /// A second descriptor, opened when it is first asked for. Negative if the file system has no direct I/O.
  [[nodiscard]] int direct_descriptor() const;
  void close_direct();

  std::filesystem::path path_;
  std::unique_ptr<Direct> direct_;
  int descriptor_ = -1;
  Caching caching_ = Caching::allowed;
};

/// Creates a file with this text, and syncs it.
void write_new_file(const std::filesystem::path& path, std::string_view text);

}  // namespace meshckpt::internal
