#include "storage/local/local_record.hpp"

#include <cstring>

#include "storage/format/document_fields.hpp"
#include "storage/format/documents.hpp"
#include "storage/format/format.hpp"

namespace meshckpt::internal {
namespace document {
namespace {

constexpr std::size_t words_per_extent = 5;

template <class Item>
Json as_binary(const std::vector<Item>& items) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(items.data());
  return Json::binary({first, first + items.size() * sizeof(Item)});
}

template <class Item>
std::vector<Item> from_binary(const Json& field) {
  const Json::binary_t& bytes = field.get_binary();
  std::vector<Item> items(bytes.size() / sizeof(Item));
  if (!items.empty()) std::memcpy(items.data(), bytes.data(), items.size() * sizeof(Item));
  return items;
}

Json local_record_to_json(const std::string& name, const LocalRecord& record) {
  std::vector<std::int64_t> extents;
  for (const auto& [span, offset, is_copy] : record.extents) {
    extents.insert(extents.end(), {span.tensor, span.begin, span.end, offset, is_copy ? 1 : 0});
  }
  Json root = {{"name", name},
               {"block_bytes", record.block_bytes},
               {"extents", as_binary(extents)},
               {"checksums", as_binary(record.checksums)},
               {"blobs", Json::array()},
               {"manifest_start", record.notes.manifest_start}};
  for (const auto& [offset, bytes] : record.notes.blobs) root["blobs"].push_back({offset, as_binary(bytes)});
  if (const auto& step = record.notes.description) {
    root["description"] = {step->index, step->manifest, step->shared.durable, step->shared.begun};
    root["manifest_offset"] = step->manifest_offset;
  }
  return root;
}

LocalRecord local_record_from_json(Json& root, const std::string& name, std::int64_t data_bytes) {
  require(root.at("name") == name, "it belongs to another file");
  LocalRecord record;
  record.block_bytes = integer_in(root.at("block_bytes"), format::min_block_bytes, format::max_block_bytes);
  record.checksums = from_binary<std::uint64_t>(root.at("checksums"));
  const std::vector<std::int64_t> words = from_binary<std::int64_t>(root.at("extents"));
  std::int64_t blocks = 0;
  for (std::span<const std::int64_t> left = words; left.size() >= words_per_extent;
       left = left.subspan(words_per_extent)) {
    const Span span{static_cast<std::uint32_t>(left[0]), left[1], left[2]};
    require(span.begin >= 0 && span.begin < span.end && span.begin % record.block_bytes == 0 && left[3] >= 0 &&
                span.bytes() <= data_bytes - left[3],
            "it lists blocks that are not in the file");
    record.extents.push_back({span, left[3], left[4] != 0});
    blocks += ceil_div(span.bytes(), record.block_bytes);
  }
  require(blocks == std::ssize(record.checksums), "it does not have one checksum for each block");
  for (const Json& blob : array_at(root, "blobs")) {
    record.notes.blobs[offset_or_size(blob.at(0))] = from_binary<std::byte>(blob.at(1));
  }
  // Files of releases before 0.6.2 lack this key and `manifest_offset`.
  root.value("manifest_start", Json::array()).get_to(record.notes.manifest_start);
  if (root.contains("description")) {
    const Json& step = root["description"];
    record.notes.description = {step.at(0),
                                step.at(1),
                                offset_or_size(root.value("manifest_offset", Json(0))),
                                {any_integer(step.at(2)), any_integer(step.at(3))}};
  }
  return record;
}

}  // namespace
}  // namespace document

void StepNotes::merge(StepNotes other) {
  if (!description) description = std::move(other.description);
  blobs.merge(other.blobs);
  manifest_start.merge(other.manifest_start);
}

void write_local_record(const File& file, std::int64_t offset, const std::string& name, const LocalRecord& record) {
  std::string packed;
  document::Json::to_msgpack(document::local_record_to_json(name, record), packed);
  packed = seal(std::move(packed));
  const std::int64_t bytes = std::ssize(packed);
  file.write(offset, std::as_bytes(std::span(packed)));
  file.write(offset + bytes, std::as_bytes(std::span(&bytes, 1)));
  file.resize(offset + bytes + std::int64_t{sizeof bytes});
}

LocalRecord read_local_record(const File& file) {
  const auto fail_as_damaged = [&](std::string_view why) {
    fail_on(file.path(), ErrorCode::corrupt, "it is damaged or truncated: {}", why);
  };
  std::int64_t bytes = 0;
  const std::int64_t end = file.size() - std::int64_t{sizeof bytes};
  if (end > 0) file.read(end, std::as_writable_bytes(std::span(&bytes, 1)));
  if (bytes <= 0 || bytes > std::min(end, format::max_document_bytes)) fail_as_damaged("it ends in no record");
  std::string sealed = file.read_text(end - bytes, bytes);
  LocalRecord record;
  try {
    document::Json root = document::Json::from_msgpack(unseal(std::move(sealed)));
    record = document::local_record_from_json(root, file.path().filename(), end - bytes);
  } catch (...) {
    fail_as_damaged(current_error().cause());
  }
  return record;
}

}  // namespace meshckpt::internal
