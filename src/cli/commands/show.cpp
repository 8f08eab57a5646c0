#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/compare/elements.hpp"
#include "cli/compare/stats.hpp"
#include "cli/input/names.hpp"
#include "cli/input/source.hpp"
#include "cli/terminal/output.hpp"
#include "cli/terminal/progress.hpp"
#include "geometry/shape.hpp"
#include "plan/share.hpp"

namespace meshckpt::internal::cli {
namespace {

/// The entries that the patterns select.
struct Shown {
  /// Each is all of one tensor.
  std::vector<Stretch> tensors;
  std::vector<std::span<const StoredBlob>> blobs;
  /// By tensor, if they were asked for. One of an unknown or packed dtype has none.
  std::map<std::size_t, Stats> stats;
};

Shown select_shown(const Inventory& inventory, std::span<const std::string> patterns) {
  const NameFilter filter(patterns);
  Shown shown;
  std::vector<std::string> names;
  for (std::size_t at = 0; at < inventory.tensors.size(); ++at) {
    const TensorInfo& info = inventory.tensors[at].info;
    if (filter.matches(names.emplace_back(info.name))) shown.tensors.push_back({at, 0, info.bytes()});
  }
  for_each_blob_entry(inventory, [&](std::span<const StoredBlob> entry) {
    if (filter.matches(names.emplace_back(entry[0].name))) shown.blobs.push_back(entry);
  });
  filter.require_matches(names, "the pattern");
  std::ranges::sort(shown.tensors, natural_less,
                    [&](const Stretch& tensor) { return std::string_view(inventory.tensors[tensor.item].info.name); });
  return shown;
}

void add_stats(Shown& shown, const Inventory& inventory, Team& team) {
  ProgressBar progress(team, "reading", total_bytes(shown.tensors));
  SourceReader reader(inventory);
  Bytes buffer(std::max(inventory.block_bytes, mib));
  for (const Stretch& tensor : shown.tensors) {
    const std::optional<DType> dtype = inventory.tensors[tensor.item].info.dtype;
    if (!dtype || is_packed(*dtype)) continue;
    Stats& stats = shown.stats[tensor.item];
    for_each_piece({&tensor, 1}, std::ssize(buffer), [&](const Stretch& piece) {
      const std::span<std::byte> bytes = std::span(buffer).first(piece.bytes());
      reader.read(narrow<std::uint32_t>(piece.item), piece.begin, bytes);
      stats.add(*dtype, bytes);
      progress.advance(piece.bytes());
    });
  }
}

bool holds_integers(const TensorInfo& info) {
  return info.dtype && !is_floating(*info.dtype) && !is_complex(*info.dtype);
}

Json extreme_json(long double number, const TensorInfo& info) {
  if (!holds_integers(info)) return static_cast<double>(number);
  return number < 0 ? Json(static_cast<std::int64_t>(number)) : Json(static_cast<std::uint64_t>(number));
}

std::string extreme_text(long double number, const TensorInfo& info) {
  return holds_integers(info) ? extreme_json(number, info).text() : fmt::format("{:.6g}", static_cast<double>(number));
}

std::int64_t bytes_of_entry(std::span<const StoredBlob> entry) {
  std::int64_t bytes = 0;
  for (const StoredBlob& blob : entry) bytes += blob.bytes;
  return bytes;
}

Json tensor_json(const TensorInfo& info, const Stats* stats) {
  Json::Members members = {
      {"name", info.name}, {"dtype", info.dtype_name}, {"shape", Json::array_of(info.shape)}, {"bytes", info.bytes()}};
  if (info.original_dtype) members.emplace_back("original_dtype", to_string(*info.original_dtype));
  if (!info.annotations.empty()) members.emplace_back("annotations", Json::object_of(info.annotations));
  if (stats != nullptr) {
    const bool any = stats->finite > 0;
    members.emplace_back("stats", Json::object({{"min", any ? extreme_json(stats->min, info) : Json()},
                                                {"max", any ? extreme_json(stats->max, info) : Json()},
                                                {"mean", any ? Json(stats->mean()) : Json()},
                                                {"nan", stats->nans},
                                                {"inf", stats->infinities}}));
  }
  return Json::object(members);
}

Json blob_entry_json(SourceReader& reader, std::span<const StoredBlob> entry) {
  Json::Members members = {{"name", entry[0].name}, {"bytes", bytes_of_entry(entry)}};
  if (const auto value = read_small_value(reader, entry[0])) members.emplace_back("value", Json::of_value(*value));
  if (entry[0].kind != BlobKind::value) {
    Json::Items keys;
    for (const StoredBlob& blob : entry) keys.emplace_back(blob.key);
    members.emplace_back(entry[0].kind == BlobKind::feed ? "feeds" : "ranks", Json::array(keys));
  }
  return Json::object(members);
}

const Stats* stats_of(const Shown& shown, const Stretch& tensor) {
  const auto found = shown.stats.find(tensor.item);
  return found == shown.stats.end() ? nullptr : &found->second;
}

Json shown_json(const Source& source, const Shown& shown) {
  const Inventory& inventory = source.inventory;
  const Metadata& metadata = inventory.metadata;
  const bool is_checkpoint = inventory.kind == SourceKind::checkpoint;
  Json::Items tensors;
  for (const Stretch& tensor : shown.tensors) {
    tensors.push_back(tensor_json(inventory.tensors[tensor.item].info, stats_of(shown, tensor)));
  }
  SourceReader reader(inventory);
  std::map<BlobKind, Json::Items> blobs;
  for (const auto& entry : shown.blobs) blobs[entry[0].kind].push_back(blob_entry_json(reader, entry));
  return Json::object({{"path", source.path},
                       {"kind", kind_name(inventory)},
                       {"format_version", is_checkpoint ? Json(metadata.format_version) : Json()},
                       {"step", metadata.step},
                       {"time", is_checkpoint ? Json(utc_time(metadata.time)) : Json()},
                       {"ranks", is_checkpoint ? Json(metadata.ranks) : Json()},
                       {"metrics", Json::object_of(metadata.metrics)},
                       {"attributes", Json::object_of(metadata.attributes)},
                       {"bytes", total_bytes(shown.tensors)},
                       {"tensors", Json::array(tensors)},
                       {"values", Json::array(blobs[BlobKind::value])},
                       {"per_rank", Json::array(blobs[BlobKind::per_rank])},
                       {"feeds", Json::array(blobs[BlobKind::feed])},
                       {"skipped", Json::array_of(inventory.skipped)}});
}

void print_heading(const Source& source) {
  const Metadata& metadata = source.inventory.metadata;
  Table table("ll");
  table.add({std::string(kind_name(source.inventory)), source.path});
  if (metadata.step) table.add({"step", std::to_string(*metadata.step)});
  if (source.inventory.kind == SourceKind::checkpoint) {
    table.add({"saved", fmt::format("{} by {}, format version {}", utc_time(metadata.time),
                                    counted(metadata.ranks, "rank"), metadata.format_version)});
  }
  if (!metadata.metrics.empty()) table.add({"metrics", format_metrics(metadata.metrics)});
  for (const auto& [key, text] : metadata.attributes) table.add({"attribute", key + "=" + abridged(text)});
  const char* const why_skipped = source.inventory.kind == SourceKind::foreign ? "not readable" : "not a tensor";
  for (const std::string& name : source.inventory.skipped) table.add({why_skipped, name});
  table.print();
}

std::vector<std::string> tensor_row(const TensorInfo& info, const Stats* stats) {
  std::vector<std::string> row = {info.name, info.dtype_name, format_shape(info.shape), format_bytes(info.bytes())};
  if (info.original_dtype) row[1] += fmt::format(" (from {})", to_string(*info.original_dtype));
  if (stats == nullptr) return row;
  const bool any = stats->finite > 0;
  row.insert(row.end(), {any ? extreme_text(stats->min, info) : "-", any ? extreme_text(stats->max, info) : "-",
                         any ? fmt::format("{:.6g}", stats->mean()) : "-", std::to_string(stats->nans),
                         std::to_string(stats->infinities)});
  return row;
}

void print_tensors(const Inventory& inventory, const Shown& shown) {
  Table table("lllrrrrrr");
  std::vector<std::string> heads = {"TENSOR", "DTYPE", "SHAPE", "SIZE"};
  if (!shown.stats.empty()) heads.insert(heads.end(), {"MIN", "MAX", "MEAN", "NAN", "INF"});
  table.add(heads);
  std::int64_t elements = 0;
  for (const Stretch& tensor : shown.tensors) {
    const TensorInfo& info = inventory.tensors[tensor.item].info;
    table.add(tensor_row(info, stats_of(shown, tensor)));
    elements += element_count(info.shape);
  }
  print_line("");
  table.print();
  print_line(fmt::format("{}, {}, {}", counted(std::ssize(shown.tensors), "tensor"), counted(elements, "element"),
                         format_bytes(total_bytes(shown.tensors))));
}

void print_blob_entries(const Inventory& inventory, const Shown& shown) {
  SourceReader reader(inventory);
  Table table("llrl");
  table.add({"ENTRY", "KIND", "SIZE", "CONTENT"});
  for (const auto& entry : shown.blobs) {
    const BlobKind kind = entry[0].kind;
    std::string content = "(too large to show)";
    if (kind != BlobKind::value) content = counted(std::ssize(entry), kind == BlobKind::feed ? "feed" : "rank");
    if (const auto value = read_small_value(reader, entry[0])) content = abridged(to_string(*value));
    table.add({entry[0].name, std::string(kind_name(kind)), format_bytes(bytes_of_entry(entry)), content});
  }
  print_line("");
  table.print();
}

}  // namespace

Status run_show(const Request& request, LaunchedTeam& team) {
  const Source source = open_source(team, request.path, request.stats ? Detail::checksums : Detail::listing);
  Shown shown = select_shown(source.inventory, request.patterns);
  if (request.stats) add_stats(shown, source.inventory, team);
  if (request.json) {
    print_json(shown_json(source, shown));
    return Status::success;
  }
  print_heading(source);
  if (!shown.tensors.empty() || shown.blobs.empty()) print_tensors(source.inventory, shown);
  if (!shown.blobs.empty()) print_blob_entries(source.inventory, shown);
  return Status::success;
}

}  // namespace meshckpt::internal::cli
