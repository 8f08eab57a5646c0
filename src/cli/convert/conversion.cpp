#include "cli/convert/conversion.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "cli/input/names.hpp"
#include "cli/terminal/output.hpp"
#include "geometry/cast.hpp"
#include "geometry/shape.hpp"
#include "storage/format/format.hpp"

namespace meshckpt::internal::cli {
namespace {

DType parse_floating_dtype(const std::string& text) {
  const std::map<std::string, DType> short_names = {
      {"bf16", DType::bfloat16}, {"fp16", DType::float16}, {"fp32", DType::float32}, {"fp64", DType::float64}};
  if (const auto found = short_names.find(text); found != short_names.end()) return found->second;
  if (const auto dtype = parse_dtype(text); dtype && is_floating(*dtype)) return *dtype;
  fail(ErrorCode::invalid_argument, "--dtype takes a floating type such as bfloat16, float16 or float32, not \"{}\"",
       text);
}

std::vector<ConvertedTensor> select_tensors(const Inventory& inventory, const NameFilter& filter) {
  std::vector<ConvertedTensor> selected;
  for (std::uint32_t at = 0; at < inventory.tensors.size(); ++at) {
    const TensorInfo& info = inventory.tensors[at].info;
    if (!filter.matches(info.name)) continue;
    if (!info.dtype) {
      fail_on(info.name, ErrorCode::unsupported, "this release does not know its dtype {}: leave it out with --only",
              info.dtype_name);
    }
    selected.push_back({info.name, *info.dtype, info.shape, at, *info.dtype});
  }
  return selected;
}

}  // namespace

std::int64_t ConvertedTensor::bytes() const {
  return element_count(shape) * static_cast<std::int64_t>(size_of(dtype));
}

Conversion::Conversion(const Source& source, const Request& request, Takes takes)
    : source_(source), takes_(takes), left_out_(source.inventory.skipped), bytes_(source.inventory) {
  const NameFilter filter(request.patterns);
  tensors_ = select_tensors(source.inventory, filter);
  for_each_blob_entry(source.inventory, [&](std::span<const StoredBlob> entry) {
    const StoredBlob& blob = entry[0];
    if (takes == Takes::tensors || blob.kind != BlobKind::value) {
      left_out_.push_back(blob.name);
    } else if (filter.matches(blob.name)) {
      values_.emplace_back(blob.name, blob);
    }
  });
  std::erase_if(left_out_, [&](const std::string& name) { return !filter.matches(name); });

  std::vector<std::string> offered;
  for (const StoredTensor& tensor : source.inventory.tensors) offered.push_back(tensor.info.name);
  for (const auto& [name, blob] : values_) offered.push_back(name);
  filter.require_matches(offered, "--only");
  rename_entries(request.renames);
  if (request.dtype) {
    const DType dtype = parse_floating_dtype(*request.dtype);
    for (ConvertedTensor& tensor : tensors_) tensor.dtype = is_floating(tensor.dtype) ? dtype : tensor.dtype;
  }
}

void Conversion::rename_entries(std::span<const std::string> rules) {
  std::vector<std::string> names;
  names.reserve(tensors_.size() + values_.size());
  for (const ConvertedTensor& tensor : tensors_) names.push_back(tensor.name);
  for (const auto& [name, blob] : values_) names.push_back(name);
  const std::vector<std::string> new_names = renamed(names, rules);
  std::map<std::string_view, std::string_view> old_names;
  for (std::size_t at = 0; at < names.size(); ++at) {
    const std::string& name = new_names[at];
    if (name.empty() || !is_utf8(name)) {
      fail(ErrorCode::invalid_argument, "\"{}\" would get a name that is empty or not UTF-8: choose one with --rename",
           names[at]);
    }
    if (const auto [first, is_new] = old_names.emplace(name, names[at]); !is_new) {
      fail(ErrorCode::invalid_argument, "--rename gives both {} and {} the name {}", first->second, names[at], name);
    }
    (at < tensors_.size() ? tensors_[at].name : values_[at - tensors_.size()].first) = name;
  }
  std::ranges::sort(tensors_, {}, &ConvertedTensor::name);
}

std::int64_t Conversion::bytes() const {
  std::int64_t bytes = 0;
  for (const ConvertedTensor& tensor : tensors_) bytes += tensor.bytes();
  return bytes;
}

std::map<std::string, Bytes> Conversion::read_values() const {
  SourceReader reader(source_.inventory);
  std::map<std::string, Bytes> values;
  for (const auto& [name, blob] : values_) values.emplace(name, reader.read(blob));
  return values;
}

void Conversion::read(const ConvertedTensor& tensor, std::int64_t begin, std::span<std::byte> out) {
  if (tensor.dtype == tensor.stored_dtype) {
    bytes_.read(tensor.stored, begin, out);
    return;
  }
  const auto width = static_cast<std::int64_t>(size_of(tensor.dtype));
  const auto stored_width = static_cast<std::int64_t>(size_of(tensor.stored_dtype));
  for (std::int64_t done = 0; done < std::ssize(out);) {
    const std::int64_t count = std::min(mib / stored_width, (std::ssize(out) - done) / width);
    before_cast_.resize(count * stored_width);
    bytes_.read(tensor.stored, (begin + done) / width * stored_width, before_cast_);
    cast_elements(before_cast_.data(), tensor.stored_dtype, out.data() + done, tensor.dtype, count);
    done += count * width;
  }
}

void Conversion::note_left_out(std::span<const std::string> names) {
  left_out_.insert(left_out_.end(), names.begin(), names.end());
}

Json Conversion::json_report(const Request& request, std::span<const std::string> files) const {
  return Json::object({{"source", source_.path},
                       {"path", request.other_path.string()},
                       {"tensors", tensors_.size()},
                       {"bytes", bytes()},
                       {"files", Json::array_of(files)},
                       {"left_out", Json::array_of(left_out_)}});
}

void Conversion::print_report(const Request& request, std::string_view verb, std::span<const std::string> files) const {
  if (request.json) return print_json(json_report(request, files));
  if (!left_out_.empty()) {
    std::string names;
    for (const std::string& name : left_out_) names += (names.empty() ? "" : ", ") + name;
    print_note(takes_ == Takes::tensors ? "left out, as they are not tensors: " + abridged(names)
                                        : "left out, as the new format cannot hold them: " + names);
  }
  print_line(fmt::format("{} {} ({}) from {} to {}", verb, counted(std::ssize(tensors_), "tensor"),
                         format_bytes(bytes()), source_.path, request.other_path.string()));
}

void refuse_within_checkpoint(const std::filesystem::path& folder, const std::filesystem::path& given) {
  for (std::filesystem::path at = folder; at.has_relative_path(); at = at.parent_path()) {
    bool is_checkpoint = false;
    try {
      is_checkpoint = format::has_stamp(at / format::main_file);
    } catch (const Error&) {
      // Somebody else's state.h5, further up, may not be readable.
      if (at == folder) throw;
    }
    if (!is_checkpoint) continue;
    fail_on(given.string(), ErrorCode::already_exists,
            "that would write into a checkpoint, which never changes: choose another path");
  }
}

}  // namespace meshckpt::internal::cli
