#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/compare/comparison.hpp"
#include "cli/input/names.hpp"
#include "cli/input/source.hpp"
#include "cli/terminal/output.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal::cli {
namespace {

struct Difference {
  std::string name;
  std::string_view kind;
  std::string text;
  Json::Members details = {};
};

Shape index_at(std::int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t d = shape.size(); d-- > 0; position /= shape[d]) index[d] = position % shape[d];
  return index;
}

/// What `name` is in a source; nothing if it is not there.
std::optional<std::string> describe_entry(const Inventory& inventory, const std::string& name) {
  if (const auto tensor = inventory.find_tensor(name)) return format_type(inventory.tensors[*tensor].info);
  const std::span<const StoredBlob> blobs = inventory.find_blobs(name);
  if (blobs.empty()) return std::nullopt;
  return std::string(kind_name(blobs[0].kind));
}

Difference changed(const std::string& name, std::string_view kind, const std::string& a, const std::string& b) {
  return {name, kind, fmt::format("{} -> {}", abridged(a), abridged(b)), {{"a", a}, {"b", b}}};
}

/// For what JSON holds in another form than text.
Difference changed(const std::string& name, std::string_view kind, const std::string& a, const std::string& b,
                   Json::Members details) {
  Difference difference = changed(name, kind, a, b);
  difference.details = std::move(details);
  return difference;
}

Difference of_elements(const TensorInfo& info, const ElementDifference& found) {
  const std::int64_t elements = element_count(info.shape);
  const bool measured = found.largest_at >= 0;
  const Shape index = measured ? index_at(found.largest_at, info.shape) : Shape();
  std::string text = fmt::format("{} of {}", found.differing, counted(elements, "element"));
  if (measured) text += fmt::format(", by at most {:.6g} at {}", found.largest, format_shape(index));
  if (found.with_nan > 0) text += fmt::format(", {} with NaN", found.with_nan);
  return {info.name,
          "elements",
          text,
          {{"elements", elements},
           {"differing", found.differing},
           {"with_nan", found.with_nan},
           {"largest", measured ? Json(found.largest) : Json()},
           {"at", measured ? Json::array_of(index) : Json()}}};
}

/// The ranks or feeds whose bytes differ, or that only one side has.
std::set<std::int64_t> differing_keys(std::span<const StoredBlob> a, std::span<const StoredBlob> b) {
  std::map<std::int64_t, const StoredBlob*> unmatched;
  for (const StoredBlob& blob : a) unmatched[blob.key] = &blob;
  std::set<std::int64_t> keys;
  for (const StoredBlob& blob : b) {
    const auto other = unmatched.extract(blob.key);
    if (!other || other.mapped()->bytes != blob.bytes || other.mapped()->checksum != blob.checksum) {
      keys.insert(blob.key);
    }
  }
  for (const auto& [key, blob] : unmatched) keys.insert(key);
  return keys;
}

/// Finds what differs in two sources, given how their tensors' elements do.
class Differ {
 public:
  Differ(const Inventory& a, const Inventory& b, const TensorComparison& comparison)
      : a_(a), b_(b), comparison_(comparison), a_reader_(a), b_reader_(b) {}

  std::vector<Difference> differences() && {
    std::set<std::string, decltype(&natural_less)> names(natural_less);
    for (const Inventory* side : {&a_, &b_}) {
      for (const StoredTensor& tensor : side->tensors) names.insert(tensor.info.name);
      for (const StoredBlob& blob : side->blobs) names.insert(blob.name);
    }
    for (const std::string& name : names) compare_entry(name);
    return std::move(found_);
  }

 private:
  void compare_entry(const std::string& name) {
    const std::optional<std::string> in_a = describe_entry(a_, name);
    const std::optional<std::string> in_b = describe_entry(b_, name);
    const auto a_tensor = a_.find_tensor(name);
    const auto b_tensor = b_.find_tensor(name);
    if (!in_a || !in_b) {
      found_.push_back({name, in_a ? "only_in_a" : "only_in_b", in_a.value_or(in_b.value_or("")),
                        Json::Members{{"a", in_a}, {"b", in_b}}});
    } else if (a_tensor && b_tensor) {
      compare_tensor(*a_tensor, b_.tensors[*b_tensor].info);
    } else if (in_a != in_b) {
      found_.push_back(changed(name, "kind", *in_a, *in_b));
    } else {
      compare_blobs(a_.find_blobs(name), b_.find_blobs(name));
    }
  }

  void compare_tensor(std::uint32_t position, const TensorInfo& b) {
    const TensorInfo& a = a_.tensors[position].info;
    if (!same_dtype(a, b)) found_.push_back(changed(a.name, "dtype", a.dtype_name, b.dtype_name));
    if (a.shape != b.shape) {
      found_.push_back(changed(a.name, "shape", format_shape(a.shape), format_shape(b.shape),
                               {{"a", Json::array_of(a.shape)}, {"b", Json::array_of(b.shape)}}));
    }
    // Other sources cannot hold any.
    if (a.annotations != b.annotations && a_.kind == SourceKind::checkpoint && b_.kind == SourceKind::checkpoint) {
      const Json in_a = Json::object_of(a.annotations);
      const Json in_b = Json::object_of(b.annotations);
      found_.push_back(changed(a.name, "annotations", in_a.text(), in_b.text(), {{"a", in_a}, {"b", in_b}}));
    }
    const auto elements = comparison_.differences.find(position);
    if (elements != comparison_.differences.end()) found_.push_back(of_elements(a, elements->second));
  }

  void compare_blobs(std::span<const StoredBlob> a, std::span<const StoredBlob> b) {
    const std::set<std::int64_t> keys = differing_keys(a, b);
    if (keys.empty()) return;
    if (a[0].kind == BlobKind::value) {
      Json::Members values;
      const std::string in_a = describe_value(a_reader_, a[0], "a", values);
      const std::string in_b = describe_value(b_reader_, b[0], "b", values);
      found_.push_back(changed(a[0].name, "value", in_a, in_b, std::move(values)));
      return;
    }
    const std::string owners = a[0].kind == BlobKind::feed ? "feeds" : "ranks";
    found_.push_back({a[0].name, kind_name(a[0].kind),
                      owners + " " + abridged(format_shape(Shape(keys.begin(), keys.end()))),
                      Json::Members{{owners, Json::array_of(keys)}}});
  }

  /// Adds it to `values` too, unless it is large.
  static std::string describe_value(SourceReader& reader, const StoredBlob& blob, const char* key,
                                    Json::Members& values) {
    const std::optional<Value> value = read_small_value(reader, blob);
    if (value) values.emplace_back(key, Json::of_value(*value));
    return value ? to_string(*value) : fmt::format("({})", format_bytes(blob.bytes));
  }

  const Inventory& a_;
  const Inventory& b_;
  const TensorComparison& comparison_;
  SourceReader a_reader_;
  SourceReader b_reader_;
  std::vector<Difference> found_;
};

/// The tensor with the largest difference of all, and that difference.
std::optional<std::pair<std::string, double>> largest_of_all(const Inventory& a, const TensorComparison& comparison) {
  std::optional<std::pair<std::string, double>> largest;
  for (const auto& [position, found] : comparison.differences) {
    if (found.largest_at < 0 || (largest && found.largest <= largest->second)) continue;
    largest = {a.tensors[position].info.name, found.largest};
  }
  return largest;
}

Json diff_json(const Source& a, const Source& b, const TensorComparison& comparison,
               const std::vector<Difference>& differences) {
  Json::Items items;
  for (const Difference& difference : differences) {
    Json::Members members = {{"name", difference.name}, {"kind", difference.kind}};
    members.insert(members.end(), difference.details.begin(), difference.details.end());
    items.push_back(Json::object(members));
  }
  const auto largest = largest_of_all(a.inventory, comparison);
  return Json::object(
      {{"a", a.path},
       {"b", b.path},
       {"equal", differences.empty()},
       {"differences", Json::array(items)},
       {"largest", largest ? Json::object({{"name", largest->first}, {"difference", largest->second}}) : Json()},
       {"bytes_read", comparison.bytes_read},
       {"bytes_skipped", comparison.bytes_skipped}});
}

void print_diff(const Source& a, const Source& b, const TensorComparison& comparison,
                const std::vector<Difference>& differences) {
  Table table("lll");
  for (const Difference& difference : differences) {
    table.add({difference.name, std::string(difference.kind), difference.text});
  }
  table.print();
  if (const auto largest = largest_of_all(a.inventory, comparison)) {
    print_line(fmt::format("largest difference: {:.6g}, in {}", largest->second, largest->first));
  }
  print_line(fmt::format("{} and {}: {} ({} compared, {} equal by checksum)", a.path, b.path,
                         differences.empty() ? "equal" : counted(std::ssize(differences), "difference"),
                         format_bytes(comparison.bytes_read), format_bytes(comparison.bytes_skipped)));
}

}  // namespace

Status run_diff(const Request& request, LaunchedTeam& team) {
  const Source a = open_source(team, request.path, Detail::checksums);
  const Source b = open_source(team, request.other_path, Detail::checksums);
  TensorComparison comparison;
  std::vector<Difference> differences;
  bool equal = false;
  const auto compare = [&] {
    comparison = compare_tensors(a.inventory, b.inventory, team);
    equal = team.from_root("compare entries", [&] {
      differences = Differ(a.inventory, b.inventory, comparison).differences();
      return differences.empty();
    });
  };
  read_as_listed(team, a.path, a.inventory, [&] { read_as_listed(team, b.path, b.inventory, compare); });
  if (team.is_root() && request.json) print_json(diff_json(a, b, comparison, differences));
  if (team.is_root() && !request.json) print_diff(a, b, comparison, differences);
  return equal ? Status::success : Status::damaged_or_different;
}

}  // namespace meshckpt::internal::cli
