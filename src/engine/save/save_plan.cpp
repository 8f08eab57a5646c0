#include "engine/save/save_plan.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/numbers.hpp"
#include "exchange/distributed_plan.hpp"
#include "exchange/transport/device_setup.hpp"
#include "plan/duties.hpp"
#include "plan/rounds.hpp"
#include "storage/format/checksum_table.hpp"
#include "storage/format/format.hpp"
#include "storage/write/skeleton.hpp"

namespace meshckpt::internal {
namespace {

std::int64_t choose_alignment(const Catalog& catalog, const PlanSettings& settings, int ranks) {
  std::int64_t bytes = 0;
  // The header, the checksums, the metadata and the blobs, and if the ranks cannot pool the two, those of each.
  std::int64_t stretches = 4 + (settings.writers_talk ? 0 : 2 * std::int64_t{ranks});
  for (const CatalogTensor& tensor : catalog) {
    bytes += tensor.stored_bytes();
    if (tensor.stored_bytes() >= tiny_tensor_limit(settings.storage.block_bytes)) ++stretches;
  }
  return settings.alignment_for(bytes, stretches);
}

void lay_out(SavePlan& save, const Catalog& catalog, int rank, std::span<const int> nodes,
             const PlanSettings& settings) {
  const CrewRules rules = settings.crew_rules();
  save.block_bytes = settings.storage.block_bytes;
  save.layout = lay_out_files(
      catalog, narrow<int>(nodes.size()), settings.storage, save.plan,
      [&](const RankSet& group, std::int64_t bytes) { return choose_spread(group, bytes, nodes, rules); });
  save.crews = crews_of(rank, save.layout, nodes, rules);
  for (std::size_t other = 0; other < nodes.size(); ++other)
    save.ranks_share_hosts |= std::cmp_not_equal(nodes[other], other);
  save.local_tensors = tensors_added_by(rank, catalog);
  for (const CatalogTensor& tensor : catalog) {
    save.total_bytes += tensor.stored_bytes();
    if (tensor.frozen) save.frozen_bytes += tensor.stored_bytes();
  }
}

void plan_writes(SavePlan& save, MeshContext& mesh, HeldRegions own, const PlanSettings& settings) {
  const StorageOptions& storage = settings.storage;
  const PlanRules rules{.granule_bytes = std::max(storage.block_bytes, storage.alignment),
                        .chunk_bytes = chunk_bytes_for_devices(mesh, save.plan, storage.transfer_bytes),
                        .delegates = Delegates(save.layout, mesh.nodes(), settings.crew_rules()),
                        .false_replicas = &mesh.kept().false_replicas};
  Plan& plan = save.plan;
  plan_rounds(mesh.channel(), plan, regions_by_tensor(std::move(own), save.local_tensors, plan.tensors.size()), rules);
  sort_by_position(plan);
  save.unfrozen_rounds = std::ranges::count_if(
      plan.rounds, [&](const Round& round) { return !save.layout.files[save.file_of(round)].frozen; });
}

/// Gives each rank its place in the table. On rank 0 it returns the table's size.
std::int64_t place_checksums(SavePlan& save, Channel& channel, bool writers_talk) {
  const Phase phase(channel.watch(), "place the checksums");
  std::int64_t blocks = 0;
  for (const Round& round : save.plan.rounds) {
    for (const Span& span : round.spans) blocks += ceil_div(span.bytes(), save.block_bytes);
  }
  const Bundles table =
      place_bundles(channel.gather(checksum_segment_bytes(blocks)), save.layout.alignment, writers_talk);
  save.checksums = channel.deal(table.places);
  save.checksums.offset += save.layout.files.front().data_end;
  return table.bytes;
}

Index index_of(const SavePlan& save, const Catalog& catalog) {
  Index index;
  index.block_bytes = save.block_bytes;
  std::vector<std::string_view> names;
  for (const CatalogTensor& tensor : catalog) names.emplace_back(tensor.name);
  std::vector<std::string> datasets = format::dataset_paths(names);
  for (std::size_t number = 0; number < catalog.size(); ++number) {
    const FileLayout::Place& place = save.layout.places[number];
    index.tensors.push_back(
        {info_of(catalog[number]), place.file, place.offset, std::move(datasets[number]), place.first_block});
  }
  return index;
}

void build_skeletons(SavePlan& save, const Catalog& catalog, Channel& channel, std::int64_t checksum_bytes) {
  save.file_bytes.resize(save.layout.files.size());
  save.overlays.resize(save.layout.files.size());
  channel.together("create the datasets", [&] {
    const std::vector<std::uint32_t> files = files_made_by(channel.rank(), save.crews);
    if (files.empty()) return;
    const Index index = index_of(save, catalog);
    for (const std::uint32_t file : files) {
      Skeleton built = build_skeleton(index, save.layout, file, checksum_bytes, [&] { channel.note_progress(); });
      save.file_bytes[file] = built.image.bytes();
      save.overlays[file] = built.overlay;
      save.skeletons.emplace(file, std::move(built.image));
    }
  });
  channel.maximum(save.file_bytes);
  channel.maximum(save.overlays);
  save.blobs_offset = round_up(save.file_bytes.front(), save.layout.alignment);
}

}  // namespace

std::shared_ptr<SavePlan> plan_save(MeshContext& mesh, Outline outline, PlanSettings settings) {
  Channel& channel = mesh.channel();
  auto save = std::make_shared<SavePlan>();
  std::int64_t page_bytes = std::max<std::int64_t>(::sysconf(_SC_PAGESIZE), 4 * kib);
  channel.maximum({&page_bytes, 1});
  const Catalog catalog = channel.merge_all("compare the ranks' tensors", std::move(outline.tensors), merge_catalogs);
  settings.storage.alignment = std::max(choose_alignment(catalog, settings, channel.size()), page_bytes);
  const std::span<const int> nodes = mesh.nodes();
  channel.together("lay out the files", [&] { lay_out(*save, catalog, channel.rank(), nodes, settings); });
  plan_writes(*save, mesh, std::move(outline.regions), settings);
  build_skeletons(*save, catalog, channel, place_checksums(*save, channel, settings.writers_talk));
  return save;
}

std::shared_ptr<const SavePlan> plan_save(MeshContext& mesh, const StateEntries& state, const PlanSettings& settings,
                                          std::shared_ptr<const SavePlan>& latest) {
  const std::uint64_t structure =
      hash_structure(mesh, state,
                     fmt::format("{} {} {}", settings.describe(), static_cast<int>(settings.file_system.kind),
                                 settings.habits().lock_bytes));
  if (!mesh.channel().on_any_rank(!latest || latest->structure != structure)) return latest;
  latest.reset();
  const std::shared_ptr<SavePlan> save = plan_save(mesh, outline_of(state, mesh.rank()), settings);
  save->structure = structure;
  return latest = save;
}

}  // namespace meshckpt::internal
