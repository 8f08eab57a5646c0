#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "bench/io/descriptor.hpp"

namespace meshckpt::bench {

/// What the storage can do: each rank moves an equal, contiguous share of the bytes, with no format and no checksum.
/// Every `memory` must have two pages to spare, for the alignment that O_DIRECT needs.
class RawIo {
 public:
  /// `way` is "shared" for one file or "per-rank", and may end in "-plain", "-streamed", "-threaded" or "-direct".
  /// It moves the share of `rank`.
  RawIo(const std::string& way, const std::filesystem::path& directory, std::int64_t total_bytes, int rank);

  /// Whether a "-streamed" write of this size would drop any page. If not, it is the way without that ending.
  [[nodiscard]] static bool outgrows_window(std::int64_t total_bytes);

  /// Collective, and comes before `write`. Nodes that create one file at the same moment can be refused with EEXIST.
  void create_shared_file() const;
  /// Returns when this rank's share is durable. False if the way needs O_DIRECT and the file system has none.
  [[nodiscard]] bool write(std::span<const std::byte> memory) const;
  void read(std::span<std::byte> memory) const;
  /// Past the page cache. False if the file system cannot.
  [[nodiscard]] bool read_direct(std::span<std::byte> memory) const;

 private:
  enum class Style {
    /// `pwrite` and `fsync` alone.
    plain,
    /// Reserves the space, and starts write-back after each transfer.
    hinted,
    /// As `hinted`, and drops what is on disk from the page cache, so that the same few pages are used again.
    streamed,
    /// As `streamed`, and writes and reads on several threads.
    threaded,
    /// Reserves the space, and writes with O_DIRECT. It writes and reads on several threads.
    direct
  };
  /// Moves the bytes from `begin` to `end` of the share, and returns false if the file system refuses.
  using Mover = std::function<bool(std::int64_t begin, std::int64_t end)>;

  [[nodiscard]] static Style style_of(const std::string& way);
  void write_cached(const Descriptor& file, std::span<const std::byte> memory) const;
  [[nodiscard]] bool write_direct(const Descriptor& file, std::span<const std::byte> memory) const;
  [[nodiscard]] std::int64_t threads() const;
  /// Gives each of the style's threads one contiguous piece of the share.
  [[nodiscard]] bool move_share(const Mover& move) const;

  std::filesystem::path path_;
  bool is_shared_;
  Style style_;
  std::int64_t offset_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace meshckpt::bench
