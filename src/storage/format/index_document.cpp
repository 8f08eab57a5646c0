// The index is stored by column, with each dtype and shape once. That is a quarter of the text of an object for each
// tensor, and parsing it is the serial part of every restore.
#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "geometry/shape.hpp"
#include "storage/format/document_fields.hpp"
#include "storage/format/documents.hpp"
#include "storage/format/format.hpp"

namespace meshckpt::internal {
namespace document {
namespace {

/// Every tensor of a type gets a copy of its dtype's name.
constexpr std::size_t max_dtype_name_bytes = 64;

Json type_to_json(const TensorInfo& info) {
  Json type = Json::object();
  type["dtype"] = info.dtype_name;
  type["element_bytes"] = info.element_bytes;
  type["shape"] = info.shape;
  if (info.original_dtype) type["original_dtype"] = to_string(*info.original_dtype);
  return type;
}

/// Without a name or annotations.
TensorInfo type_from_json(Json& type) {
  TensorInfo info;
  type.at("dtype").get_to(info.dtype_name);
  require(info.dtype_name.size() <= max_dtype_name_bytes, "the name of a dtype is too long");
  info.dtype = parse_dtype(info.dtype_name);
  info.element_bytes = integer_in(type.at("element_bytes"), 1, format::max_block_bytes);
  require(!info.dtype || std::cmp_equal(size_of(*info.dtype), info.element_bytes), "a dtype has the wrong width");
  for (const Json& extent : array_at(type, "shape")) info.shape.push_back(any_integer(extent));
  check_shape(info.shape, info.element_bytes);
  if (type.contains("original_dtype")) info.original_dtype = parse_dtype(type["original_dtype"].get<std::string>());
  return info;
}

Json index_to_json(const Index& index) {
  Json root = Json::object();
  root["block_bytes"] = index.block_bytes;
  Json& types = root["types"] = Json::array();
  Json& datasets = root["datasets"] = Json::object();
  Json& annotations = root["annotations"] = Json::object();
  Json& columns = root["tensors"] = Json::object();
  for (const char* column : {"name", "type", "file", "offset"}) columns[column] = Json::array();

  std::map<std::tuple<std::string_view, std::int64_t, Dims, std::optional<DType>>, std::size_t> type_numbers;
  for (const StoredTensor& tensor : index.tensors) {
    const TensorInfo& info = tensor.info;
    const auto [type, is_new] =
        type_numbers.try_emplace({info.dtype_name, info.element_bytes, info.shape, info.original_dtype}, types.size());
    if (is_new) types.push_back(type_to_json(info));
    columns["name"].push_back(info.name);
    columns["type"].push_back(type->second);
    columns["file"].push_back(tensor.file);
    columns["offset"].push_back(tensor.offset.value_or(0));
    if (tensor.dataset_path() != format::plain_dataset_path(info.name)) datasets[info.name] = tensor.dataset;
    if (!info.annotations.empty()) annotations[info.name] = info.annotations;
  }
  return root;
}

std::vector<StoredTensor> tensors_from_columns(Json& columns, const std::vector<TensorInfo>& types) {
  Json::array_t& names = array_at(columns, "name");
  const Json::array_t& type_numbers = array_at(columns, "type");
  const Json::array_t& files = array_at(columns, "file");
  const Json::array_t& offsets = array_at(columns, "offset");
  require(type_numbers.size() == names.size() && files.size() == names.size() && offsets.size() == names.size(),
          "the columns differ in length");
  std::vector<StoredTensor> tensors;
  tensors.reserve(names.size());
  for (std::size_t row = 0; row < names.size(); ++row) {
    StoredTensor& tensor = tensors.emplace_back();
    tensor.info = types[integer_in(type_numbers[row], 0, std::ssize(types) - 1)];
    tensor.info.name = std::move(names[row].get_ref<std::string&>());
    tensor.file = static_cast<std::uint32_t>(integer_in(files[row], 0, std::numeric_limits<std::int32_t>::max()));
    tensor.offset = offset_or_size(offsets[row]);
    require(row == 0 || tensors[row - 1].info.name < tensor.info.name, "the names are not sorted");
  }
  return tensors;
}

StoredTensor& tensor_named(Index& index, const std::string& name) {
  const auto found = std::partition_point(index.tensors.begin(), index.tensors.end(),
                                          [&](const StoredTensor& tensor) { return tensor.info.name < name; });
  require(found != index.tensors.end() && found->info.name == name, "it describes a tensor that it does not list");
  return *found;
}

Index index_from_json(std::string_view text) {
  Json root = Json::parse(text);
  Index index;
  index.block_bytes = integer_in(root.at("block_bytes"), format::min_block_bytes, format::max_block_bytes);
  require(std::has_single_bit(static_cast<std::uint64_t>(index.block_bytes)), "the block size is not a power of two");
  std::vector<TensorInfo> types;
  for (Json& type : array_at(root, "types")) types.push_back(type_from_json(type));
  index.tensors = tensors_from_columns(root.at("tensors"), types);
  for (const auto& [name, path] : object_at(root, "datasets")) path.get_to(tensor_named(index, name).dataset);
  for (const auto& [name, notes] : object_at(root, "annotations")) {
    notes.get_to(tensor_named(index, name).info.annotations);
  }
  for (StoredTensor& tensor : index.tensors) {
    tensor.first_block = index.block_count;
    index.block_count += ceil_div(tensor.bytes(), index.block_bytes);
    require(index.block_count <= max_stored_offset / index.block_bytes, "the tensors are impossibly large");
  }
  return index;
}

}  // namespace
}  // namespace document

std::string write_index(const Index& index) {
  return document::index_to_json(index).dump();
}

Index parse_index(std::string_view json) {
  return document::parse("index", json, document::index_from_json);
}

}  // namespace meshckpt::internal
