#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace meshckpt::bench {

/// What the storage can do: each rank moves an equal, contiguous share of the bytes, with no format and no checksum.
class RawIo {
 public:
  /// `way` is "shared" for one file or "per-rank". Writing reserves its space and starts write-back early, unless
  /// `way` ends in "-plain".
  RawIo(const std::string& way, const std::filesystem::path& directory, std::int64_t total_bytes);

  /// Collective, and comes before `write`. Nodes that create one file at the same moment can be refused with EEXIST.
  void create_shared_file() const;
  /// Returns when this rank's share is durable.
  void write(std::span<const std::byte> memory) const;
  void read(std::span<std::byte> memory) const;
  /// Past the page cache, and so `memory` must have a page to spare. False if the file system cannot.
  [[nodiscard]] bool read_direct(std::span<std::byte> memory) const;

 private:
  std::filesystem::path path_;
  bool is_shared_;
  bool gives_hints_;
  std::int64_t offset_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace meshckpt::bench
