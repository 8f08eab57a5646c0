#include "storage/documents.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "geometry/shape.hpp"
#include "storage/format.hpp"

namespace meshckpt::internal {
namespace {

using Document = nlohmann::json;

constexpr std::array<std::string_view, 3> blob_kind_names = {"value", "per_rank", "feed"};
constexpr std::int64_t max_stored_offset = std::int64_t{1} << 60;

void require(bool holds, std::string_view what) {
  if (!holds) fail(ErrorCode::corrupt, "{}", what);
}

/// JSON libraries convert fractions and huge numbers silently.
std::int64_t integer_in(const Document& number, std::int64_t least, std::int64_t most) {
  const bool is_huge = number.is_number_unsigned() && !std::in_range<std::int64_t>(number.get<std::uint64_t>());
  require(number.is_number_integer() && !is_huge, "a number is not a 64-bit integer");
  const auto value = number.get<std::int64_t>();
  require(value >= least && value <= most, "a number is out of range");
  return value;
}

std::int64_t any_integer(const Document& number) {
  return integer_in(number, std::numeric_limits<std::int64_t>::min(), std::numeric_limits<std::int64_t>::max());
}

std::int64_t offset_or_size(const Document& number) {
  return integer_in(number, 0, max_stored_offset);
}

const Document::array_t& array_at(const Document& object, const char* key) {
  return object.at(key).get_ref<const Document::array_t&>();
}

/// Runs `read` on the parsed text, and turns every kind of complaint into `corrupt`.
template <class Read>
auto parse_document(std::string_view what, std::string_view json, Read read) {
  try {
    return read(Document::parse(json));
  } catch (const Document::exception& error) {
    fail(ErrorCode::corrupt, "the {} is malformed: {}", what, printable(error.what()));
  } catch (const Error& error) {
    fail(ErrorCode::corrupt, "the {} is malformed: {}", what, error.cause());
  }
}

Document tensor_to_json(const StoredTensor& tensor) {
  const TensorInfo& info = tensor.info;
  Document entry = Document::object();
  entry["name"] = info.name;
  entry["dtype"] = info.dtype_name;
  entry["element_bytes"] = info.element_bytes;
  entry["shape"] = info.shape;
  entry["file"] = tensor.file;
  entry["offset"] = tensor.offset.value_or(0);
  entry["dataset"] = tensor.dataset;
  if (info.original_dtype) entry["original_dtype"] = to_string(*info.original_dtype);
  if (!info.annotations.empty()) entry["annotations"] = info.annotations;
  return entry;
}

StoredTensor tensor_from_json(const Document& entry) {
  StoredTensor tensor;
  TensorInfo& info = tensor.info;
  entry.at("name").get_to(info.name);
  entry.at("dtype").get_to(info.dtype_name);
  info.dtype = parse_dtype(info.dtype_name);
  info.element_bytes = integer_in(entry.at("element_bytes"), 1, format::max_block_bytes);
  require(!info.dtype || std::cmp_equal(size_of(*info.dtype), info.element_bytes), "a dtype has the wrong width");
  for (const Document& extent : array_at(entry, "shape")) info.shape.push_back(any_integer(extent));
  check_shape(info.shape, info.element_bytes);
  if (entry.contains("original_dtype")) info.original_dtype = parse_dtype(entry["original_dtype"].get<std::string>());
  if (entry.contains("annotations")) entry["annotations"].get_to(info.annotations);
  tensor.file = static_cast<std::uint32_t>(integer_in(entry.at("file"), 0, std::numeric_limits<std::int32_t>::max()));
  tensor.offset = offset_or_size(entry.at("offset"));
  entry.at("dataset").get_to(tensor.dataset);
  return tensor;
}

Document metric_to_json(double value) {
  if (std::isfinite(value)) return value;
  if (std::isnan(value)) return "nan";
  return value > 0 ? "inf" : "-inf";
}

double metric_from_json(const Document& value) {
  if (value == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (value == "inf") return std::numeric_limits<double>::infinity();
  if (value == "-inf") return -std::numeric_limits<double>::infinity();
  return value.get<double>();
}

Document blob_to_json(const StoredBlob& blob) {
  Document entry = Document::object();
  entry["name"] = blob.name;
  entry["kind"] = blob_kind_names.at(static_cast<std::size_t>(blob.kind));
  entry["key"] = blob.key;
  entry["offset"] = blob.offset;
  entry["bytes"] = blob.bytes;
  entry["checksum"] = fmt::format("{:016x}", blob.checksum);
  return entry;
}

StoredBlob blob_from_json(const Document& entry) {
  StoredBlob blob;
  entry.at("name").get_to(blob.name);
  const auto* kind = std::find(blob_kind_names.begin(), blob_kind_names.end(), entry.at("kind").get<std::string>());
  require(kind != blob_kind_names.end(), "an entry is of an unknown kind");
  blob.kind = static_cast<BlobKind>(kind - blob_kind_names.begin());
  blob.key = blob.kind == BlobKind::feed
                 ? any_integer(entry.at("key"))
                 : integer_in(entry.at("key"), 0, blob.kind == BlobKind::value ? 0 : std::numeric_limits<int>::max());
  blob.offset = offset_or_size(entry.at("offset"));
  blob.bytes = offset_or_size(entry.at("bytes"));
  const auto digits = entry.at("checksum").get<std::string>();
  const char* end = digits.data() + digits.size();
  require(digits.size() == 16 && std::from_chars(digits.data(), end, blob.checksum, 16).ptr == end,
          "a checksum is not 16 hexadecimal digits");
  return blob;
}

bool may_follow(const StoredBlob& before, const StoredBlob& blob) {
  return before.name < blob.name || (before.name == blob.name && before.kind == blob.kind && before.key < blob.key);
}

}  // namespace

std::string write_index(const Index& index) {
  Document tensors = Document::array();
  for (const StoredTensor& tensor : index.tensors) tensors.push_back(tensor_to_json(tensor));
  Document document = Document::object();
  document["block_bytes"] = index.block_bytes;
  document["tensors"] = std::move(tensors);
  return document.dump();
}

Index parse_index(std::string_view json) {
  return parse_document("index", json, [](const Document& document) {
    Index index;
    index.block_bytes = integer_in(document.at("block_bytes"), format::min_block_bytes, format::max_block_bytes);
    require(std::has_single_bit(static_cast<std::uint64_t>(index.block_bytes)), "the block size is not a power of two");
    for (const Document& entry : array_at(document, "tensors")) {
      StoredTensor tensor = tensor_from_json(entry);
      require(index.tensors.empty() || index.tensors.back().info.name < tensor.info.name, "the names are not sorted");
      tensor.first_block = index.block_count;
      index.block_count += ceil_div(tensor.info.bytes(), index.block_bytes);
      require(index.block_count <= max_stored_offset / index.block_bytes, "the tensors are impossibly large");
      index.tensors.push_back(std::move(tensor));
    }
    return index;
  });
}

std::string write_manifest(const Manifest& manifest) {
  const Metadata& metadata = manifest.metadata;
  Document document = Document::object();
  document["step"] = metadata.step ? Document(*metadata.step) : Document();
  document["time_ns"] = std::chrono::nanoseconds(metadata.time.time_since_epoch()).count();
  document["ranks"] = metadata.ranks;
  document["metrics"] = Document::object();
  for (const auto& [name, value] : metadata.metrics) document["metrics"][name] = metric_to_json(value);
  document["attributes"] = metadata.attributes;
  document["part_bytes"] = manifest.part_bytes;
  Document& blobs = document["blobs"] = Document::array();
  for (const StoredBlob& blob : manifest.blobs) blobs.push_back(blob_to_json(blob));
  return document.dump();
}

Manifest parse_manifest(std::string_view json) {
  return parse_document("manifest", json, [](const Document& document) {
    Manifest manifest;
    Metadata& metadata = manifest.metadata;
    if (!document.at("step").is_null()) metadata.step = any_integer(document["step"]);
    metadata.time += std::chrono::duration_cast<std::chrono::system_clock::duration>(
        std::chrono::nanoseconds(any_integer(document.at("time_ns"))));
    metadata.ranks = static_cast<int>(integer_in(document.at("ranks"), 1, std::numeric_limits<int>::max()));
    for (const auto& [name, value] : document.at("metrics").get_ref<const Document::object_t&>()) {
      metadata.metrics[name] = metric_from_json(value);
    }
    document.at("attributes").get_to(metadata.attributes);
    for (const Document& bytes : array_at(document, "part_bytes")) manifest.part_bytes.push_back(offset_or_size(bytes));
    for (const Document& entry : array_at(document, "blobs")) {
      StoredBlob blob = blob_from_json(entry);
      require(manifest.blobs.empty() || may_follow(manifest.blobs.back(), blob), "the entries are not sorted");
      manifest.blobs.push_back(std::move(blob));
    }
    return manifest;
  });
}

std::string seal(std::string document) {
  const auto trailer = std::bit_cast<std::array<char, sizeof(std::uint64_t)>>(checksum(document));
  document.append(trailer.data(), trailer.size());
  if (std::ssize(document) > format::max_document_bytes) {
    fail(ErrorCode::invalid_argument, "the names, notes and attributes take more than the limit of 1 GiB");
  }
  return document;
}

std::string unseal(std::string stored) {
  std::uint64_t expected = 0;
  require(stored.size() >= sizeof expected, "it is too short");
  std::memcpy(&expected, stored.data() + stored.size() - sizeof expected, sizeof expected);
  stored.resize(stored.size() - sizeof expected);
  require(checksum(stored) == expected, "its checksum does not match");
  return stored;
}

}  // namespace meshckpt::internal
