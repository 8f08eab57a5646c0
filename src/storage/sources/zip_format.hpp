#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "storage/posix/byte_range.hpp"

/// As much of the zip format, with zip64, as finds a member's bytes. Whatever is malformed throws `corrupt`.
namespace meshckpt::internal::zip {

struct Archive {
  std::int64_t bytes = 0;
  /// Is asked only for ranges within the archive.
  std::function<std::string(ByteRange)> read;
};

struct Member {
  std::string name;
  bool is_compressed = false;
  bool is_encrypted = false;
  std::int64_t header_offset = 0;
  std::int64_t stored_bytes = 0;
};

/// From the `start` of any file: the name of its first member, as far as `start` has it. Empty if it is no archive.
[[nodiscard]] std::string_view first_name(std::string_view start);

/// In the order of the archive's directory.
[[nodiscard]] std::vector<Member> list_members(const Archive& archive);

/// Where a member's stored bytes are. The range lies within the archive.
[[nodiscard]] ByteRange locate(const Archive& archive, const Member& member);

}  // namespace meshckpt::internal::zip
