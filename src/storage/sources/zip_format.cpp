#include "storage/sources/zip_format.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"

namespace meshckpt::internal::zip {
namespace {

/// A kind of record, and the size of the part that all of that kind have.
struct Record {
  std::string_view signature;
  std::int64_t bytes;
  std::string_view name;
};

constexpr Record member_header{"PK\x03\x04", 30, "a member's header"};
constexpr Record directory_entry{"PK\x01\x02", 46, "an entry of its directory"};
constexpr Record end_record{"PK\x05\x06", 22, "its end record"};
constexpr Record zip64_end_record{"PK\x06\x06", 56, "its zip64 end record"};
constexpr Record zip64_locator{"PK\x06\x07", 20, "its zip64 locator"};

constexpr std::int64_t max_comment_bytes = 0xFFFF;
constexpr std::int64_t max_directory_bytes = 64 * mib;
/// In a field of four bytes: the number is in the entry's zip64 field.
constexpr std::int64_t see_zip64 = 0xFFFF'FFFF;

template <class... Args>
[[noreturn]] void damaged(fmt::format_string<Args...> cause, Args&&... args) {
  fail(ErrorCode::corrupt, "the zip archive is damaged: {}", fmt::format(cause, std::forward<Args>(args)...));
}

/// Takes fields from the front of some bytes.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }

  std::string_view take(std::int64_t bytes) {
    if (bytes > std::ssize(rest_)) damaged("a record ends too early");
    return std::exchange(rest_, rest_.substr(bytes)).substr(0, bytes);
  }

  std::int64_t number(int width) {
    std::uint64_t number = 0;
    const std::string_view bytes = take(width);
    for (int i = 0; i < width; ++i) number |= std::uint64_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
    if (!std::in_range<std::int64_t>(number)) damaged("it has a size or an offset of {}", number);
    return static_cast<std::int64_t>(number);
  }

  void begin(const Record& record) {
    if (take(std::ssize(record.signature)) != record.signature) damaged("{} is not in its place", record.name);
  }

 private:
  std::string_view rest_;
};

std::string read_within(const Archive& archive, ByteRange range, std::string_view what) {
  if (!range.fits_in(archive.bytes)) damaged("{} lies outside the file", what);
  return archive.read(range);
}

/// Only a comment may follow it, and that may hold its signature too.
std::int64_t find_end_record(const Archive& archive) {
  const std::int64_t tail_offset = std::max<std::int64_t>(archive.bytes - end_record.bytes - max_comment_bytes, 0);
  const std::string tail = archive.read({tail_offset, archive.bytes - tail_offset});
  for (std::int64_t at = std::ssize(tail) - end_record.bytes; at >= 0; --at) {
    const std::string_view rest = std::string_view(tail).substr(at);
    if (!rest.starts_with(end_record.signature)) continue;
    const std::int64_t comment_bytes = Fields(rest.substr(end_record.bytes - 2)).number(2);
    if (end_record.bytes + comment_bytes <= std::ssize(rest)) return tail_offset + at;
  }
  fail(ErrorCode::corrupt, "the file is truncated, as by a cut-off download: it lacks the end of a zip archive");
}

ByteRange find_directory(const Archive& archive) {
  std::int64_t end_offset = find_end_record(archive);
  const std::string locator =
      end_offset < zip64_locator.bytes ? "" : archive.read({end_offset - zip64_locator.bytes, zip64_locator.bytes});
  const bool is_zip64 = locator.starts_with(zip64_locator.signature);
  if (is_zip64) end_offset = Fields(std::string_view(locator).substr(8)).number(8);

  const Record& record = is_zip64 ? zip64_end_record : end_record;
  const std::string end = read_within(archive, {end_offset, record.bytes}, record.name);
  Fields fields(end);
  fields.begin(record);
  fields.take(is_zip64 ? 36 : 8);  // versions, disks and counts
  const std::int64_t bytes = fields.number(is_zip64 ? 8 : 4);
  const std::int64_t offset = fields.number(is_zip64 ? 8 : 4);
  if (bytes > max_directory_bytes) damaged("its directory would take {}", format_bytes(bytes));
  return {offset, bytes};
}

Fields zip64_field(Fields extras) {
  while (!extras.empty()) {
    const std::int64_t kind = extras.number(2);
    const std::string_view content = extras.take(extras.number(2));
    if (kind == 1) return Fields(content);
  }
  damaged("a member lacks its zip64 sizes");
}

Member take_member(Fields& directory) {
  Member member;
  directory.begin(directory_entry);
  directory.take(4);  // versions
  member.is_encrypted = (directory.number(2) & 1) != 0;
  member.is_compressed = directory.number(2) != 0;
  directory.take(8);  // time and CRC
  member.stored_bytes = directory.number(4);
  std::int64_t unpacked_bytes = directory.number(4);
  const std::int64_t name_bytes = directory.number(2);
  const std::int64_t extra_bytes = directory.number(2);
  const std::int64_t comment_bytes = directory.number(2);
  directory.take(8);  // disk and attributes
  member.header_offset = directory.number(4);
  member.name = directory.take(name_bytes);
  const Fields extras(directory.take(extra_bytes));
  directory.take(comment_bytes);

  if (std::max({unpacked_bytes, member.stored_bytes, member.header_offset}) == see_zip64) {
    Fields wide = zip64_field(extras);
    for (std::int64_t* number : {&unpacked_bytes, &member.stored_bytes, &member.header_offset}) {
      if (*number == see_zip64) *number = wide.number(8);
    }
  }
  if (!member.is_compressed && !member.is_encrypted && member.stored_bytes != unpacked_bytes) {
    damaged("{} has two sizes", printable(member.name));
  }
  return member;
}

}  // namespace

std::string_view first_name(std::string_view start) {
  if (!start.starts_with(member_header.signature) || std::ssize(start) < member_header.bytes) return {};
  return start.substr(member_header.bytes, Fields(start.substr(member_header.bytes - 4)).number(2));
}

std::vector<Member> list_members(const Archive& archive) {
  const std::string directory = read_within(archive, find_directory(archive), "its directory");
  std::vector<Member> members;
  for (Fields rest(directory); !rest.empty();) members.push_back(take_member(rest));
  return members;
}

ByteRange locate(const Archive& archive, const Member& member) {
  const std::string name = printable(member.name);
  const ByteRange header_range{member.header_offset, member_header.bytes + std::ssize(member.name)};
  const std::string header = read_within(archive, header_range, name);
  Fields fields(header);
  fields.begin(member_header);
  fields.take(22);  // the directory has all this, and a writer that streams leaves the sizes out here
  const std::int64_t name_bytes = fields.number(2);
  const std::int64_t extra_bytes = fields.number(2);
  if (name_bytes != std::ssize(member.name) || fields.take(name_bytes) != member.name) {
    damaged("another member is in the place of {}", name);
  }
  const ByteRange range{header_range.offset + header_range.bytes + extra_bytes, member.stored_bytes};
  if (!range.fits_in(archive.bytes)) damaged("{} lies outside the file", name);
  return range;
}

}  // namespace meshckpt::internal::zip
