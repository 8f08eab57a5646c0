#include "plan/file_layout.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

/// Every reader may open every file, so there must not be some for each rank.
constexpr std::size_t max_groups = 256;
/// Ranks whose tensors are this many times smaller than those of a group around them do not get files of their own.
/// So a ZeRO shard stays with its stage, while a stage is not swallowed by a tensor that all ranks hold.
constexpr std::int64_t minor_share = 8;
/// Keeps files under 512 GiB, with room for the metadata and the values. CephFS refuses files of over 1 TB by default.
constexpr std::int64_t max_tensor_bytes_in_file = 480 * (1024 * mib);

struct Group {
  RankSet ranks;
  int size = 0;
  std::int64_t bytes = 0;
  std::vector<std::uint32_t> tensors;
};

/// The tensors of each distinct set of holders, most bytes first.
std::vector<Group> holder_sets(const Catalog& catalog) {
  std::map<RankSet, Group> by_holders;
  for (std::uint32_t tensor = 0; tensor < catalog.size(); ++tensor) {
    if (catalog[tensor].stored_bytes() == 0) continue;
    Group& set = by_holders[catalog[tensor].holders];
    set.bytes += catalog[tensor].stored_bytes();
    set.tensors.push_back(tensor);
  }
  std::vector<Group> sets;
  sets.reserve(by_holders.size());
  for (auto& [ranks, set] : by_holders) sets.push_back({ranks, ranks.size(), set.bytes, std::move(set.tensors)});
  std::stable_sort(sets.begin(), sets.end(), [](const Group& a, const Group& b) { return a.bytes > b.bytes; });
  return sets;
}

/// The smallest group that `set` should join.
Group* host_for(std::vector<Group>& groups, const Group& set) {
  Group* host = nullptr;
  for (Group& group : groups) {
    const bool is_minor = set.bytes < group.bytes / minor_share || groups.size() >= max_groups;
    if (is_minor && (host == nullptr || group.size < host->size) && group.ranks.contains(set.ranks)) host = &group;
  }
  return host;
}

/// Largest first, then by their ranks.
std::vector<Group> group_tensors(const Catalog& catalog, int ranks) {
  std::vector<Group> groups;
  for (Group& set : holder_sets(catalog)) {
    if (Group* host = host_for(groups, set)) {
      host->tensors.insert(host->tensors.end(), set.tensors.begin(), set.tensors.end());
      continue;
    }
    if (groups.size() >= max_groups) {
      set.ranks = RankSet(0, ranks);
      set.size = ranks;
    }
    groups.push_back(std::move(set));
  }
  if (groups.empty()) groups.push_back({RankSet(0, ranks), ranks, 0, {}});
  for (Group& group : groups) std::sort(group.tensors.begin(), group.tensors.end());
  std::stable_sort(groups.begin(), groups.end(), [](const Group& a, const Group& b) {
    return std::tie(b.size, a.ranks) < std::tie(a.size, b.ranks);
  });
  return groups;
}

std::int64_t bytes_of(const Catalog& catalog, const std::vector<std::uint32_t>& tensors) {
  std::int64_t bytes = 0;
  for (const std::uint32_t tensor : tensors) bytes += catalog[tensor].stored_bytes();
  return bytes;
}

/// Cuts `tensors` into at most `count` stretches of about equal size, none empty.
std::vector<std::vector<std::uint32_t>> spread(const Catalog& catalog, const std::vector<std::uint32_t>& tensors,
                                               int count) {
  std::vector<std::vector<std::uint32_t>> stretches;
  std::int64_t bytes_left = bytes_of(catalog, tensors);
  std::int64_t room = 0;
  auto tensors_left = std::ssize(tensors);
  for (const std::uint32_t tensor : tensors) {
    const std::int64_t bytes = catalog[tensor].stored_bytes();
    const std::int64_t files_left = count - std::ssize(stretches);
    if (files_left > 0 && (room <= bytes / 2 || tensors_left <= files_left)) {
      stretches.emplace_back();
      room = ceil_div(bytes_left, files_left);
    }
    stretches.back().push_back(tensor);
    room -= bytes;
    bytes_left -= bytes;
    --tensors_left;
  }
  return stretches;
}

/// Cuts further wherever a file would grow too large.
std::vector<std::vector<std::uint32_t>> within_file_limit(const Catalog& catalog,
                                                          const std::vector<std::vector<std::uint32_t>>& stretches,
                                                          const StorageOptions& options) {
  std::vector<std::vector<std::uint32_t>> files;
  for (const std::vector<std::uint32_t>& stretch : stretches) {
    std::int64_t room = 0;
    for (const std::uint32_t tensor : stretch) {
      const std::int64_t bytes = round_up(catalog[tensor].stored_bytes(), options.alignment);
      if (bytes > room) {
        files.emplace_back();
        room = max_tensor_bytes_in_file;
      }
      files.back().push_back(tensor);
      room -= bytes;
    }
  }
  return files;
}

class FilePlacer {
 public:
  FilePlacer(const Catalog& catalog, const StorageOptions& options, Plan& plan, FileLayout& layout)
      : catalog_(catalog), options_(options), plan_(plan), layout_(layout), group_bytes_(layout.groups.size()) {}

  /// The crews take their files side by side, after all earlier ones.
  void add_files(std::uint32_t group, bool frozen, const std::vector<std::vector<std::uint32_t>>& files, int crews) {
    crews = static_cast<int>(std::min<std::size_t>(crews, files.size()));
    std::vector<std::int64_t> positions(crews, end_);
    for (std::size_t file = 0; file < files.size(); ++file) {
      const auto crew = static_cast<int>(file * crews / files.size());
      add_file({.group = group, .frozen = frozen, .crew = {crew, crews}, .start = positions[crew]}, files[file]);
      positions[crew] = layout_.files.back().end;
      end_ = std::max(end_, positions[crew]);
    }
  }

 private:
  void add_file(FileLayout::File added, const std::vector<std::uint32_t>& tensors) {
    const auto file = static_cast<std::uint32_t>(layout_.files.size());
    const std::size_t first_unit = plan_.units.size();
    for (const bool on_device : {false, true}) {
      std::vector<std::uint32_t> members = tensors;
      std::erase_if(members, [&](std::uint32_t tensor) { return catalog_[tensor].on_device != on_device; });
      add_units(plan_, members, {.on_device = on_device, .file = file}, options_.block_bytes,
                options_.transfer_bytes / 2);
    }
    std::int64_t offset = options_.alignment;
    for (std::size_t unit = first_unit; unit < plan_.units.size(); ++unit) {
      plan_.units[unit].start = added.start + offset - options_.alignment;
      offset = round_up(place(plan_.units[unit], offset, group_bytes_[added.group]), options_.alignment);
    }
    added.data_end = offset;
    added.end = added.start + offset - options_.alignment;
    layout_.files.push_back(added);
  }

  std::int64_t place(Unit& unit, std::int64_t offset, std::int64_t& group_bytes) {
    // Widest elements first: then every tensor of a run is aligned, with no gaps between them.
    std::stable_sort(unit.tensors.begin(), unit.tensors.end(), [this](std::uint32_t a, std::uint32_t b) {
      return plan_.tensors[a].element_bytes() > plan_.tensors[b].element_bytes();
    });
    unit.bytes_before = std::exchange(group_bytes, group_bytes + unit_bytes(plan_, unit));
    for (const std::uint32_t tensor : unit.tensors) {
      layout_.places[tensor].file = unit.file;
      layout_.places[tensor].offset = std::exchange(offset, offset + plan_.tensors[tensor].bytes());
    }
    return offset;
  }

  const Catalog& catalog_;
  const StorageOptions& options_;
  Plan& plan_;
  FileLayout& layout_;
  std::vector<std::int64_t> group_bytes_;
  /// The position after all files so far.
  std::int64_t end_ = 0;
};

}  // namespace

FileLayout lay_out_files(const Catalog& catalog, int ranks, const StorageOptions& options, Plan& plan,
                         const ChooseSpread& choose_spread) {
  FileLayout layout;
  layout.alignment = options.alignment;
  std::int64_t blocks = 0;
  for (const CatalogTensor& tensor : catalog) {
    plan.tensors.push_back({tensor.name, tensor.shape, tensor.stored_dtype});
    layout.places.push_back({.first_block = blocks});
    blocks += ceil_div(tensor.stored_bytes(), options.block_bytes);
  }
  const std::vector<Group> groups = group_tensors(catalog, ranks);
  for (const Group& group : groups) layout.groups.push_back(group.ranks);

  FilePlacer placer(catalog, options, plan, layout);
  for (const bool frozen : {false, true}) {
    for (std::uint32_t group = 0; group < groups.size(); ++group) {
      std::vector<std::uint32_t> members = groups[group].tensors;
      std::erase_if(members, [&](std::uint32_t tensor) { return catalog[tensor].frozen != frozen; });
      if (members.empty()) continue;
      const Spread chosen = choose_spread(groups[group].ranks, bytes_of(catalog, members));
      placer.add_files(group, frozen, within_file_limit(catalog, spread(catalog, members, chosen.files), options),
                       chosen.crews);
    }
    if (layout.files.empty()) placer.add_files(0, false, {{}}, 1);
  }
  return layout;
}

}  // namespace meshckpt::internal
