#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "storage/format/document_fields.hpp"
#include "storage/format/documents.hpp"
#include "storage/format/sifting_parser.hpp"

namespace meshckpt::internal {
namespace document {
namespace {

constexpr std::array<std::string_view, 3> blob_kind_names = {"value", "per_rank", "feed"};

Json metric_to_json(double value) {
  if (std::isfinite(value)) return value;
  if (std::isnan(value)) return "nan";
  return value > 0 ? "inf" : "-inf";
}

double metric_from_json(const Json& value) {
  if (value == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (value == "inf") return std::numeric_limits<double>::infinity();
  if (value == "-inf") return -std::numeric_limits<double>::infinity();
  return value.get<double>();
}

StoredBlob blob_from_json(const Json& entry) {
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

Manifest manifest_from_json(std::string_view text) {
  Manifest manifest;
  Json root = SiftingParser::parse(text, "blobs", [&](const Json& entry) {
    StoredBlob blob = blob_from_json(entry);
    require(manifest.blobs.empty() || may_follow(manifest.blobs.back(), blob), "the entries are not sorted");
    manifest.blobs.push_back(std::move(blob));
  });
  (void)array_at(root, "blobs");
  Metadata& metadata = manifest.metadata;
  if (!root.at("step").is_null()) metadata.step = any_integer(root["step"]);
  metadata.time += std::chrono::duration_cast<std::chrono::system_clock::duration>(
      std::chrono::nanoseconds(any_integer(root.at("time_ns"))));
  metadata.ranks = static_cast<int>(integer_in(root.at("ranks"), 1, std::numeric_limits<int>::max()));
  for (const auto& [name, value] : object_at(root, "metrics")) {
    metadata.metrics[name] = metric_from_json(value);
  }
  root.at("attributes").get_to(metadata.attributes);
  for (const Json& bytes : array_at(root, "part_bytes")) manifest.part_bytes.push_back(offset_or_size(bytes));
  return manifest;
}

}  // namespace
}  // namespace document

std::string manifest_opening(const Metadata& metadata, std::span<const std::int64_t> part_bytes) {
  using document::Json;
  Json root;
  root["step"] = metadata.step ? Json(*metadata.step) : Json();
  root["time_ns"] = std::chrono::nanoseconds(metadata.time.time_since_epoch()).count();
  root["ranks"] = metadata.ranks;
  root["metrics"] = Json::object();
  for (const auto& [name, value] : metadata.metrics) root["metrics"][name] = document::metric_to_json(value);
  root["attributes"] = metadata.attributes;
  root["part_bytes"] = Json::array_t(part_bytes.begin(), part_bytes.end());
  std::string text = root.dump();
  text.pop_back();
  return text + R"(,"blobs":[)";
}

// As text and not as a tree, since a job has some blobs for each rank and every save lists them.
std::string manifest_records(std::span<const StoredBlob> blobs, bool follow_others) {
  constexpr std::size_t usual_bytes_beside_name = 112;
  std::size_t bytes = 0;
  for (const StoredBlob& blob : blobs) bytes += blob.name.size() + usual_bytes_beside_name;
  std::string text;
  text.reserve(bytes);
  const StoredBlob* before = nullptr;
  std::string quoted_name;
  for (const StoredBlob& blob : blobs) {
    if (before != nullptr || follow_others) text += ',';
    if (before == nullptr || before->name != blob.name) quoted_name = document::Json(blob.name).dump();
    text += fmt::format(R"({{"name":{},"kind":"{}","key":{},"offset":{},"bytes":{},"checksum":"{:016x}"}})",
                        quoted_name, document::blob_kind_names.at(static_cast<std::size_t>(blob.kind)), blob.key,
                        blob.offset, blob.bytes, blob.checksum);
    before = &blob;
  }
  return text;
}

std::string write_manifest(const Manifest& manifest) {
  return fmt::format("{}{}{}", manifest_opening(manifest.metadata, manifest.part_bytes),
                     manifest_records(manifest.blobs, false), manifest_closing);
}

Manifest parse_manifest(std::string_view json) {
  return document::parse("manifest", json, document::manifest_from_json);
}

}  // namespace meshckpt::internal
