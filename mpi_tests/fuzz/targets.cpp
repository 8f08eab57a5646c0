#include "fuzz/targets.hpp"

#include <cstring>
#include <filesystem>
#include <optional>
#include <stdexcept>

#include "base/hash.hpp"
#include "base/pattern.hpp"
#include "base/text.hpp"
#include "engine/adapters/stacking_text.hpp"
#include "meshckpt/error.hpp"
#include "meshckpt/layout.hpp"
#include "meshckpt/value.hpp"
#include "storage/format/checksum_table.hpp"
#include "storage/format/documents.hpp"
#include "storage/sources/keras_format.hpp"
#include "storage/sources/safetensors_format.hpp"
#include "storage/sources/zip_format.hpp"

namespace meshckpt::test {
namespace {

using namespace internal;

void ensure(bool holds, const std::string& promise) {
  if (!holds) throw std::logic_error("broken: " + promise);
}

/// Nothing if `parse` throws `code`. What it says of a file's bytes must be fit for a terminal.
template <class Parse>
auto unless_refused(ErrorCode code, Parse parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const Error& error) {
    ensure(error.code() == code, std::string("the code of: ") + error.what());
    const std::string_view message = error.what();
    const bool is_clean = is_utf8(message) && message.find('\x1b') == std::string_view::npos;
    ensure(code != ErrorCode::corrupt || is_clean, "a printable message: " + printable(message));
    return std::nullopt;
  }
}

/// For inputs of two parts: cuts `input` after its first line.
std::string_view take_line(std::string_view& input) {
  const std::string_view line = input.substr(0, input.find('\n'));
  input.remove_prefix(std::min(line.size() + 1, input.size()));
  return line;
}

bool fuzz_index(std::string_view input) {
  const auto index = unless_refused(ErrorCode::corrupt, [&] { return parse_index(input); });
  if (!index) return false;
  for (const StoredTensor& tensor : index->tensors) ensure(tensor.info.bytes() >= 0, "a size");
  const std::string written = write_index(*index);
  ensure(write_index(parse_index(written)) == written, "the round trip");
  return true;
}

bool fuzz_manifest(std::string_view input) {
  const auto manifest = unless_refused(ErrorCode::corrupt, [&] { return parse_manifest(input); });
  if (!manifest) return false;
  const std::string written = write_manifest(*manifest);
  ensure(write_manifest(parse_manifest(written)) == written, "the round trip");
  return true;
}

/// The number of blocks, then the table. Segments get valid checksums, which no fuzzer would find.
bool fuzz_checksum_table(std::string_view input) {
  std::vector<std::uint64_t> words(input.size() / 8);
  if (words.empty()) return false;
  std::memcpy(words.data(), input.data(), words.size() * 8);
  const auto blocks = static_cast<std::int64_t>(words.front() >> 1U);
  const std::span<std::uint64_t> table = std::span(words).subspan(1);
  for (std::span<std::uint64_t> rest = table; !rest.empty() && rest.front() < rest.size() / 2;) {
    const std::size_t length = rest.front() == 0 ? 0 : 2 * rest.front() + 1;
    if (length > 0) rest[length] = checksum(std::as_bytes(rest.first(length)));
    rest = rest.subspan(length + 1);
  }
  const auto checksums = unless_refused(ErrorCode::corrupt, [&] { return parse_checksum_table(table, blocks); });
  ensure(!checksums || std::ssize(*checksums) == blocks, "a checksum for each block");
  return checksums.has_value();
}

bool fuzz_value(std::string_view input) {
  const auto value = unless_refused(ErrorCode::corrupt, [&] { return Value::decode(std::as_bytes(std::span(input))); });
  if (!value) return false;
  ensure(Value::decode(value->encode()) == *value, "the round trip");
  ensure(!to_string(*value).empty(), "a text");
  return true;
}

/// A whole file.
bool fuzz_safetensors_header(std::string_view input) {
  std::int64_t data_bytes = 0;
  const auto header = unless_refused(ErrorCode::corrupt, [&] {
    const std::int64_t length = safetensors::parse_header_length(input.substr(0, 8), std::ssize(input));
    data_bytes = std::ssize(input) - 8 - length;
    ensure(length >= 0 && data_bytes >= 0, "a header within the file");
    return safetensors::parse_header(input.substr(8, length), data_bytes);
  });
  if (!header) return false;
  std::int64_t end = 0;
  for (const safetensors::Entry& entry : header->entries) {
    ensure(entry.offset == end, "no hole or overlap");
    end += entry.info.bytes();
  }
  ensure(end == data_bytes, "tensors that fill the file");
  return true;
}

void ensure_within_folder(const std::string& file) {
  const std::filesystem::path path = (std::filesystem::path("/model") / file.c_str()).lexically_normal();
  ensure(path.native().starts_with("/model/"), "a file within the folder");
}

bool fuzz_safetensors_index(std::string_view input) {
  const auto files = unless_refused(ErrorCode::corrupt, [&] { return safetensors::parse_index(input); });
  if (!files) return false;
  for (const auto& [tensor, file] : *files) ensure_within_folder(file);
  return true;
}

bool fuzz_keras_index(std::string_view input) {
  const auto index = unless_refused(ErrorCode::corrupt, [&] { return keras::parse_index(input); });
  if (!index) return false;
  for (const auto& [file, groups] : index->groups_by_shard) ensure_within_folder(file);
  return true;
}

bool fuzz_zip(std::string_view input) {
  ensure(zip::first_name(input).size() <= input.size(), "a name within the file");
  const auto read = [&](ByteRange range) {
    ensure(range.fits_in(std::ssize(input)), "a range within the file");
    return std::string(input.substr(range.offset, range.bytes));
  };
  const zip::Archive archive{std::ssize(input), read};
  const auto read_all = [&] {
    for (const zip::Member& member : zip::list_members(archive)) read(zip::locate(archive, member));
    return true;
  };
  return unless_refused(ErrorCode::corrupt, read_all).has_value();
}

bool fuzz_layout(std::string_view input) {
  const auto layout = unless_refused(ErrorCode::invalid_argument, [&] { return Layout::parse(input); });
  ensure(!layout || Layout::parse(to_string(*layout)) == *layout, "the round trip");
  return layout.has_value();
}

bool fuzz_slice(std::string_view input) {
  const auto slice = unless_refused(ErrorCode::invalid_argument, [&] { return Slice::parse(input); });
  if (!slice) return false;
  ensure(Slice::parse(to_string(*slice)) == *slice, "the round trip");
  ensure(slice->box.empty() || intersect(slice->box, Box::whole(slice->full_shape)) == slice->box, "a box within");
  return true;
}

/// Lines: a pattern, a replacement and a name.
bool fuzz_pattern(std::string_view input) {
  const std::string_view text = take_line(input);
  const std::string_view replacement = take_line(input);
  const auto pattern = unless_refused(ErrorCode::invalid_argument, [&] {
    Pattern parsed(text);
    parsed.check_replacement(replacement);
    return parsed;
  });
  ensure(!pattern || pattern->rename(input, replacement).has_value() == pattern->matches(input), "a name per match");
  return pattern.has_value();
}

bool fuzz_stacking(std::string_view input) {
  const Shape shape = {56, 8};
  const auto stacking = unless_refused(ErrorCode::corrupt, [&] { return parse_stacking("stack", input, shape); });
  ensure(!stacking || stacking->shape() == shape, "the shape of the tensor");
  return stacking.has_value();
}

}  // namespace

const std::map<std::string, FuzzTarget>& fuzz_targets() {
  static const std::map<std::string, FuzzTarget> targets = {
      {"checksum_table", fuzz_checksum_table},
      {"index", fuzz_index},
      {"keras_index", fuzz_keras_index},
      {"layout", fuzz_layout},
      {"manifest", fuzz_manifest},
      {"pattern", fuzz_pattern},
      {"safetensors_header", fuzz_safetensors_header},
      {"safetensors_index", fuzz_safetensors_index},
      {"slice", fuzz_slice},
      {"stacking", fuzz_stacking},
      {"value", fuzz_value},
      {"zip", fuzz_zip},
  };
  return targets;
}

}  // namespace meshckpt::test
