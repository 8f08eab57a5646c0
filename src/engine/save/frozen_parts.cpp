#include "engine/save/frozen_parts.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "engine/save/fingerprint.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/directory.hpp"

namespace meshckpt::internal {

std::uint64_t fingerprint_frozen(MeshContext& mesh, const SavePlan& save, const HeldMemory& held_memory) {
  std::vector<View> views;
  const auto add = [&](const std::vector<Fragment>& fragments) {
    for (const Fragment& fragment : fragments) views.push_back(held_memory.view(fragment));
  };
  for (const Round& round : std::span(save.plan.rounds).subspan(save.unfrozen_rounds)) {
    add(round.own);
    for (const Link& link : round.owners) add(link.fragments);
  }
  const std::vector<std::uint64_t> hashes = Fingerprinter(mesh).of_each(views);
  return checksum(std::as_bytes(std::span(hashes)));
}

std::vector<BlockChecksum> frozen_checksums(const SavePlan& save, std::vector<BlockChecksum> checksums) {
  const auto& places = save.layout.places;
  std::erase_if(checksums, [&](const BlockChecksum& entry) {
    const auto after = std::partition_point(places.begin(), places.end(),
                                            [&](const auto& place) { return place.first_block <= entry.block; });
    return !save.layout.files[std::prev(after)->file].frozen;
  });
  return checksums;
}

bool link_frozen_files(const SavePlan& save, const std::filesystem::path& from, const std::filesystem::path& into) {
  std::vector<std::filesystem::path> linked;
  for (std::size_t file = 0; file < save.layout.files.size(); ++file) {
    if (!save.layout.files[file].frozen) continue;
    const std::string name = format::file_name(file);
    std::error_code failure;
    const bool is_whole = std::cmp_equal(std::filesystem::file_size(from / name, failure), save.file_bytes[file]);
    if (!is_whole || try_link(from / name, into / name) != 0) {
      for (const auto& link : linked) remove_file(link);
      return false;
    }
    linked.push_back(into / name);
  }
  return true;
}

}  // namespace meshckpt::internal
