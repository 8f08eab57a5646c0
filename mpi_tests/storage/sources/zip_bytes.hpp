#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

/// Writes zip archives by hand, without their CRCs, so that a test can choose every field.
namespace meshckpt::test {

struct RawMember {
  std::string name;
  std::string content;
  int method = 0;
  int flags = 0;
};

/// Each is a number and its width.
inline std::string little_endian(std::initializer_list<std::pair<std::uint64_t, int>> fields) {
  std::string bytes;
  for (const auto& [number, width] : fields) {
    for (int i = 0; i < width; ++i) bytes += static_cast<char>(number >> (8 * i));
  }
  return bytes;
}

struct ZipForm {
  bool is_zip64 = false;
  std::string comment = {};
  /// Where in its file these bytes will be.
  std::uint64_t offset = 0;
};

inline std::string zip_file(const std::vector<RawMember>& members, const ZipForm& form = {}) {
  const auto short_form = [&](std::uint64_t number) { return std::pair(form.is_zip64 ? 0xFFFF'FFFF : number, 4); };
  const std::string other_extra = little_endian({{0x7875, 2}, {1, 2}, {0, 1}});
  std::string body;
  std::string directory;
  for (const auto& [name, content, method, flags] : members) {
    const std::uint64_t offset = form.offset + body.size();
    const std::uint64_t bytes = content.size();
    const std::string common = little_endian(
        {{45, 2}, {flags, 2}, {method, 2}, {0, 8}, short_form(bytes), short_form(bytes), {name.size(), 2}});
    body.append("PK\x03\x04").append(common).append(little_endian({{other_extra.size(), 2}}));
    body.append(name).append(other_extra).append(content);
    std::string extra = other_extra + other_extra;
    if (form.is_zip64) extra += little_endian({{1, 2}, {24, 2}, {bytes, 8}, {bytes, 8}, {offset, 8}});
    directory.append("PK\x01\x02").append(little_endian({{45, 2}})).append(common);
    directory.append(little_endian({{extra.size(), 2}, {0, 2}, {0, 8}, short_form(offset)})).append(name).append(extra);
  }
  const std::uint64_t offset = form.offset + body.size();
  const std::uint64_t count = members.size();
  std::string end;
  if (form.is_zip64) {
    end += "PK\x06\x06" + little_endian({{44, 8}, {0, 4}, {0, 8}, {count, 8}, {count, 8}});
    end += little_endian({{directory.size(), 8}, {offset, 8}});
    end += "PK\x06\x07" + little_endian({{0, 4}, {offset + directory.size(), 8}, {1, 4}});
  }
  end += "PK\x05\x06" + little_endian({{0, 4}, {count, 2}, {count, 2}});
  end += little_endian({short_form(directory.size()), short_form(offset), {form.comment.size(), 2}});
  return body + directory + end + form.comment;
}

}  // namespace meshckpt::test
