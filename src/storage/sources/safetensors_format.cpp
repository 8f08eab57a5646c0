#include "storage/sources/safetensors_format.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "geometry/cast.hpp"
#include "geometry/shape.hpp"
#include "storage/sources/json_walk.hpp"
#include "storage/sources/shard_index.hpp"

namespace meshckpt::internal::safetensors {
namespace {

using Kind = JsonItem::Kind;

constexpr std::array<std::pair<DType, std::string_view>, 20> dtype_names{{
    {DType::boolean, "BOOL"},
    {DType::int8, "I8"},
    {DType::int16, "I16"},
    {DType::int32, "I32"},
    {DType::int64, "I64"},
    {DType::uint8, "U8"},
    {DType::uint16, "U16"},
    {DType::uint32, "U32"},
    {DType::uint64, "U64"},
    {DType::float16, "F16"},
    {DType::bfloat16, "BF16"},
    {DType::float32, "F32"},
    {DType::float64, "F64"},
    {DType::float8_e4m3fn, "F8_E4M3"},
    {DType::float8_e5m2, "F8_E5M2"},
    {DType::float8_e4m3fnuz, "F8_E4M3FNUZ"},
    {DType::float8_e5m2fnuz, "F8_E5M2FNUZ"},
    {DType::float8_e8m0fnu, "F8_E8M0"},
    {DType::complex64, "C64"},
    {DType::float4_e2m1fn_x2, "F4"},
}};

/// A tensor as the header spells it.
struct RawEntry {
  std::string name;
  std::optional<std::string> dtype = {};
  std::optional<Shape> shape = {};
  std::optional<Shape> offsets = {};
};

template <class... Args>
[[noreturn]] void bad_entry(std::string_view name, fmt::format_string<Args...> cause, Args&&... args) {
  fail(ErrorCode::corrupt, "tensor \"{}\" {}", printable(name), fmt::format(cause, std::forward<Args>(args)...));
}

void take_attribute(Attributes& attributes, JsonPath path, const JsonItem& item) {
  const bool well_formed =
      path.size() == 1 ? item.kind == Kind::object || item.kind == Kind::null : item.kind == Kind::string;
  if (!well_formed) fail(ErrorCode::corrupt, "the header's {} is not a map of strings", metadata_key);
  if (path.size() == 2) attributes.emplace(path[1], item.text);
}

void take_number(std::optional<Shape>& numbers, JsonPath path, const JsonItem& item) {
  if (path.size() == 2 && item.kind == Kind::array) {
    numbers.emplace();
    return;
  }
  if (!numbers || item.kind != Kind::count) {
    bad_entry(path[0], "has a \"{}\" that is not a list of whole numbers from 0 to 2^63", path[1]);
  }
  if (numbers->size() == max_dimensions) bad_entry(path[0], "has over {} numbers in \"{}\"", max_dimensions, path[1]);
  numbers->push_back(item.count);
}

void take_field(RawEntry& entry, JsonPath path, const JsonItem& item) {
  if (path[1] == "dtype") {
    if (item.kind != Kind::string || item.text.empty()) bad_entry(entry.name, "has a dtype that is not a name");
    entry.dtype = item.text;
  } else if (path[1] == "shape") {
    take_number(entry.shape, path, item);
  } else if (path[1] == "data_offsets") {
    take_number(entry.offsets, path, item);
  }
}

/// Gives a dtype that we do not know the width that its size implies.
void infer_width(TensorInfo& info, std::int64_t bytes) {
  const std::int64_t count = element_count(info.shape);
  info.element_bytes = count > 0 ? std::max<std::int64_t>(bytes / count, 1) : 1;
  if (bytes == 0 || bytes >= count) return;
  const std::int64_t rows = count / info.shape.back();
  if (bytes % rows == 0) info.shape.back() = bytes / rows;
}

void check_entry_shape(const TensorInfo& info) {
  try {
    check_shape(info.shape, info.element_bytes);
  } catch (const Error&) {
    bad_entry(info.name, "has the impossible shape {}", format_shape(info.shape));
  }
}

Entry checked_entry(RawEntry raw) {
  if (!raw.dtype || !raw.shape || !raw.offsets) bad_entry(raw.name, "lacks its dtype, shape or data_offsets");
  const Shape& offsets = *raw.offsets;
  if (offsets.size() != 2 || offsets[0] > offsets[1]) bad_entry(raw.name, "has data_offsets that are not a range");
  const std::int64_t bytes = offsets[1] - offsets[0];

  TensorInfo info{.name = std::move(raw.name), .shape = std::move(*raw.shape), .element_bytes = 1};
  const auto* known = std::ranges::find(dtype_names, *raw.dtype, [](const auto& pair) { return pair.second; });
  // Rows that end in the middle of a byte have no packed form.
  const bool has_whole_bytes = !info.shape.empty() && info.shape.back() % 2 == 0;
  if (known != dtype_names.end() && (has_whole_bytes || !is_packed(known->first))) {
    if (is_packed(known->first)) info.shape.back() /= 2;
    info.dtype = known->first;
    info.dtype_name = to_string(known->first);
    info.element_bytes = static_cast<std::int64_t>(size_of(known->first));
  } else {
    info.dtype_name = *raw.dtype;
    check_entry_shape(info);
    infer_width(info, bytes);
  }
  check_entry_shape(info);
  if (info.bytes() != bytes) {
    bad_entry(info.name, "is {}{}, which does not fit its {} bytes", printable(info.dtype_name),
              format_shape(info.shape), bytes);
  }
  return {std::move(info), offsets[0]};
}

void sort_and_check_extents(std::vector<Entry>& entries, std::int64_t data_bytes) {
  std::ranges::stable_sort(entries, {}, [](const Entry& e) { return std::pair(e.offset, e.info.bytes()); });
  std::int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.offset < end) bad_entry(entry.info.name, "overlaps the tensor before it");
    if (entry.offset > end) bad_entry(entry.info.name, "comes after a hole of {} bytes", entry.offset - end);
    end += entry.info.bytes();
  }
  if (end > data_bytes) {
    fail(ErrorCode::corrupt, "the file is truncated, as by a cut-off download: it has {} of its {} bytes of tensors",
         data_bytes, end);
  }
  if (end < data_bytes) fail(ErrorCode::corrupt, "the file has {} stray bytes after its last tensor", data_bytes - end);
}

}  // namespace

std::optional<std::string_view> dtype_name(DType dtype) {
  const auto* found = std::ranges::find(dtype_names, dtype, [](const auto& pair) { return pair.first; });
  if (found == dtype_names.end()) return std::nullopt;
  return found->second;
}

Shape header_shape(DType dtype, Shape shape) {
  if (!is_packed(dtype)) return shape;
  if (shape.empty()) return {2};
  shape.back() *= 2;
  return shape;
}

std::int64_t parse_header_length(std::string_view start, std::int64_t file_bytes) {
  if (std::ssize(start) < length_bytes || file_bytes < length_bytes) {
    fail(ErrorCode::corrupt, "the file is truncated, as by a cut-off download: it has only {} bytes", file_bytes);
  }
  std::uint64_t length = 0;
  for (int i = 0; i < length_bytes; ++i) length |= std::uint64_t{static_cast<unsigned char>(start[i])} << (8 * i);
  if (length > max_header_bytes) {
    fail(ErrorCode::corrupt, "not a safetensors file: its header would be {} bytes, and the limit is {}", length,
         max_header_bytes);
  }
  if (std::cmp_greater(length, file_bytes - length_bytes)) {
    fail(ErrorCode::corrupt, "the file is truncated, as by a cut-off download: it ends within its header of {} bytes",
         length);
  }
  return static_cast<std::int64_t>(length);
}

Header parse_header(std::string_view json, std::int64_t data_bytes) {
  while (json.ends_with('\0')) json.remove_suffix(1);  // some writers pad with zeros instead of spaces
  Header header;
  std::optional<RawEntry> open;
  const auto close_entry = [&] {
    if (open) header.entries.push_back(checked_entry(std::move(*open)));
    open.reset();
  };
  walk_json(json, "the header", [&](JsonPath path, const JsonItem& item) {
    if (path.empty()) {
      if (item.kind != Kind::object) fail(ErrorCode::corrupt, "the header is not a JSON object");
    } else if (path[0] == metadata_key) {
      take_attribute(header.attributes, path, item);
    } else if (path.size() == 1) {
      close_entry();
      if (item.kind != Kind::object) bad_entry(path[0], "is not described by a JSON object");
      open = RawEntry{.name = path[0]};
    } else if (open) {
      take_field(*open, path, item);
    }
  });
  close_entry();
  sort_and_check_extents(header.entries, data_bytes);
  return header;
}

std::map<std::string, std::string> parse_index(std::string_view json) {
  std::map<std::string, std::string> files;
  bool has_map = false;
  walk_json(json, "the index", [&](JsonPath path, const JsonItem& item) {
    if (path.empty() || path[0] != "weight_map") return;
    if (path.size() == 1) has_map = item.kind == Kind::object;
    if (path.size() == 2 && has_map) files.emplace(path[1], checked_shard_path(path[1], item));
  });
  if (!has_map) fail(ErrorCode::corrupt, "not a safetensors index: it has no \"weight_map\" object");
  return files;
}

}  // namespace meshckpt::internal::safetensors
