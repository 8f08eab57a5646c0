#include "cli/convert/export_layout.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>

#include "base/text.hpp"
#include "cli/input/names.hpp"
#include "storage/sources/safetensors_format.hpp"

namespace meshckpt::internal::cli {
namespace {

using TensorGroup = std::vector<const ConvertedTensor*>;

Json header_metadata(Attributes attributes) {
  // transformers refuses a file whose "format" it does not know.
  std::string& format = attributes["format"];
  if (format != "tf" && format != "flax" && format != "mlx") format = "pt";
  return Json::object_of(attributes);
}

std::string_view exported_dtype(const ConvertedTensor& tensor) {
  if (tensor.name == safetensors::metadata_key) {
    fail_on(tensor.name, ErrorCode::invalid_argument, "safetensors reserves this name: give another with --rename");
  }
  if (const auto name = safetensors::dtype_name(tensor.dtype)) return *name;
  fail_on(tensor.name, ErrorCode::unsupported, "safetensors has no {}: leave it out with --only",
          to_string(tensor.dtype));
}

std::string head_of(std::string header) {
  header.resize(round_up(std::ssize(header), safetensors::length_bytes), ' ');
  if (std::ssize(header) > safetensors::max_header_bytes) {
    fail(ErrorCode::unsupported, "a header would be {}, more than safetensors allows: use a smaller --max-shard-size",
         format_bytes(std::ssize(header)));
  }
  const auto length = std::bit_cast<std::array<char, safetensors::length_bytes>>(std::uint64_t{header.size()});
  return std::string(length.data(), length.size()) + header;
}

ExportFile lay_out_file(std::string name, TensorGroup tensors, const Json& metadata) {
  std::ranges::stable_sort(tensors, std::greater(), [](const ConvertedTensor* t) { return size_of(t->dtype); });
  ExportFile file{std::move(name), {}, {}};
  Json::Members header = {{std::string(safetensors::metadata_key), metadata}};
  std::int64_t end = 0;
  for (const ConvertedTensor* tensor : tensors) {
    const std::int64_t begin = std::exchange(end, end + tensor->bytes());
    file.tensors.push_back({tensor, begin, end});
    header.emplace_back(
        tensor->name, Json::object({{"dtype", exported_dtype(*tensor)},
                                    {"shape", Json::array_of(safetensors::header_shape(tensor->dtype, tensor->shape))},
                                    {"data_offsets", Json::array({begin, end})}}));
  }
  file.head = head_of(Json::object(header).text());
  for (PlacedTensor& placed : file.tensors) {
    placed.begin += std::ssize(file.head);
    placed.end += std::ssize(file.head);
  }
  return file;
}

std::vector<TensorGroup> group_into_shards(std::span<const ConvertedTensor> tensors, std::int64_t max_bytes) {
  TensorGroup ordered;
  for (const ConvertedTensor& tensor : tensors) ordered.push_back(&tensor);
  std::ranges::sort(ordered, natural_less, [](const ConvertedTensor* t) { return std::string_view(t->name); });
  std::vector<TensorGroup> groups(1);
  std::int64_t filled = 0;
  for (const ConvertedTensor* tensor : ordered) {
    if (filled > 0 && tensor->bytes() > 0 && tensor->bytes() > max_bytes - filled) {
      groups.emplace_back();
      filled = 0;
    }
    groups.back().push_back(tensor);
    filled += tensor->bytes();
  }
  return groups;
}

}  // namespace

std::int64_t parse_shard_size(std::string_view text) {
  const std::map<std::string, double> units = {
      {"", 1},     {"b", 1},    {"k", 1e3},   {"kb", 1e3},     {"m", 1e6},      {"mb", 1e6},     {"g", 1e9},
      {"gb", 1e9}, {"t", 1e12}, {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  double number = 0;
  const char* end = text.data() + text.size();
  std::string unit(std::from_chars(text.data(), end, number, std::chars_format::fixed).ptr, end);
  unit.erase(0, unit.find_first_not_of(' '));
  for (char& c : unit) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const double bytes = units.contains(unit) ? number * units.at(unit) : 0;
  if (std::isnan(bytes) || bytes < 1 || bytes > 0x1p62) {
    fail(ErrorCode::invalid_argument, "--max-shard-size takes a size such as 500MB or 2GiB, not \"{}\"", text);
  }
  return std::llround(bytes);
}

std::vector<ExportFile> lay_out_shards(std::span<const ConvertedTensor> tensors, const Attributes& attributes,
                                       std::int64_t max_bytes) {
  const std::vector<TensorGroup> groups = group_into_shards(tensors, max_bytes);
  const Json metadata = header_metadata(attributes);
  std::vector<ExportFile> files;
  files.reserve(groups.size());
  for (const TensorGroup& group : groups) {
    std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", files.size() + 1, groups.size());
    files.push_back(lay_out_file(std::move(name), group, metadata));
  }
  return files;
}

bool is_shard_name(std::string_view name) {
  return Pattern("model-#-of-#.safetensors").matches(name);
}

std::string index_of(std::span<const ExportFile> shards, const std::string& prefix) {
  std::int64_t total = 0;
  std::string lines;
  for (const ExportFile& shard : shards) {
    total += shard.bytes() - std::ssize(shard.head);
    for (const PlacedTensor& placed : shard.tensors) {
      lines += fmt::format("{}\n    {}: {}", lines.empty() ? "" : ",", Json(placed.tensor->name).text(),
                           Json(prefix + shard.name).text());
    }
  }
  return fmt::format("{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{{}\n  }}\n}}\n", total, lines);
}

}  // namespace meshckpt::internal::cli
