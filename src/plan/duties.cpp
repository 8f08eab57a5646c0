#include "plan/duties.hpp"

#include <algorithm>

namespace meshckpt::internal {

std::vector<OwnCrew> crews_of(int rank, const FileLayout& layout, std::span<const int> nodes, const CrewRules& rules) {
  std::vector<OwnCrew> crews;
  int crew_of_host = 0;
  for (std::uint32_t first = 0, end = 0; first < layout.files.size(); first = end) {
    const FileLayout::File& file = layout.files[first];
    const auto has_same_crew = [&](const FileLayout::File& other) {
      return other.group == file.group && other.frozen == file.frozen && other.crew == file.crew;
    };
    OwnCrew own;
    for (; end < layout.files.size() && has_same_crew(layout.files[end]); ++end) own.files.push_back(end);
    const RankSet& group = layout.groups[file.group];
    if (!group.contains(rank)) continue;
    // The crews of a group follow each other, and only the one with this rank's host is worth listing.
    if (file.crew.number == 0) crew_of_host = crew_with_host(nodes[rank], group, file.crew.count, nodes);
    if (file.crew.number != crew_of_host) continue;
    own.members = members_of(group, file.crew, nodes, rules);
    if (!std::ranges::binary_search(own.members, rank)) continue;
    std::ranges::copy_if(own.members, std::back_inserter(own.on_this_host),
                         [&](int member) { return nodes[member] == nodes[rank]; });
    crews.push_back(std::move(own));
  }
  return crews;
}

std::vector<std::uint32_t> files_made_by(int rank, std::span<const OwnCrew> crews) {
  std::vector<std::uint32_t> files;
  if (rank == 0) files.push_back(0);
  for (const OwnCrew& crew : crews) {
    for (const std::uint32_t file : crew.files) {
      if (file != 0 && crew.members[file % crew.members.size()] == rank) files.push_back(file);
    }
  }
  return files;
}

std::span<const int> Delegates::operator()(const Unit& unit) {
  const FileLayout::File& file = layout_->files[unit.file];
  const std::pair wanted(file.group, file.crew);
  if (latest_ != wanted) {
    const RankSet& group = layout_->groups[file.group];
    const std::vector<int> members = members_of(group, file.crew, nodes_, rules_);
    delegates_ = std::ssize(members) == group.size() ? std::vector<int>() : delegates_among(members, group, nodes_);
    latest_ = wanted;
  }
  return delegates_;
}

}  // namespace meshckpt::internal
