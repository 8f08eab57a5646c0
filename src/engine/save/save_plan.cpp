#include "engine/save/save_plan.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/hash.hpp"
#include "base/numbers.hpp"
#include "device/copy_pattern.hpp"
#include "exchange/distributed_plan.hpp"
#include "exchange/transport/device_setup.hpp"
#include "plan/duties.hpp"
#include "plan/rounds.hpp"
#include "storage/format/checksum_table.hpp"
#include "storage/format/format.hpp"
#include "storage/write/skeleton.hpp"

namespace meshckpt::internal {
namespace {

bool is_on_device(const TensorEntry& tensor) {
  return std::all_of(tensor.pieces.begin(), tensor.pieces.end(), [&](const HeldPiece& piece) {
    return piece.view.memory == Memory::device && packs_on_device(piece.view, tensor.stored_dtype);
  });
}

std::uint64_t hash_structure(const StateEntries& state, const PlanSettings& settings) {
  wire::Writer text;
  text.put(settings.describe());
  text.put(settings.file_system.kind);
  text.put(settings.habits().lock_bytes);
  for (const auto& [name, tensor] : state.tensors) {
    text.put(name);
    text.put(tensor.shape);
    text.put(tensor.annotations);
    text.put(std::array<std::int64_t, 5>{static_cast<int>(tensor.dtype), static_cast<int>(tensor.stored_dtype),
                                         tensor.frozen ? 1 : 0, is_on_device(tensor) ? 1 : 0,
                                         std::ssize(tensor.pieces)});
    for (const HeldPiece& piece : tensor.pieces) text.put(piece.region);
  }
  return checksum(text.message());
}

Outline outline_of(const StateEntries& state, int rank) {
  Outline outline;
  outline.tensors.reserve(state.tensors.size());
  for (const auto& [name, tensor] : state.tensors) {
    outline.tensors.push_back({name, tensor.dtype, tensor.stored_dtype, tensor.shape, tensor.frozen, tensor.annotations,
                               RankSet(rank, rank + 1), is_on_device(tensor)});
    outline.regions.push_back(regions_of(tensor.pieces));
  }
  return outline;
}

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
  for (std::uint32_t number = 0; number < catalog.size(); ++number) {
    const CatalogTensor& tensor = catalog[number];
    if (tensor.holders.contains(rank)) save.local_tensors.push_back(number);
    save.total_bytes += tensor.stored_bytes();
    if (tensor.frozen) save.frozen_bytes += tensor.stored_bytes();
  }
}

void plan_writes(SavePlan& save, MeshContext& mesh, HeldRegions own, const PlanSettings& settings) {
  const StorageOptions& storage = settings.storage;
  const PlanRules rules{.granule_bytes = std::max(storage.block_bytes, storage.alignment),
                        .chunk_bytes = chunk_bytes_for_devices(mesh, save.plan, storage.transfer_bytes),
                        .delegates = Delegates(save.layout, mesh.nodes(), settings.crew_rules()),
                        .check_all_twins = settings.check_replicas};
  Plan& plan = save.plan;
  HeldRegions held(plan.tensors.size());
  for (std::size_t at = 0; at < own.size(); ++at) held[save.local_tensors[at]] = std::move(own[at]);
  plan_rounds(mesh.channel(), plan, held, rules);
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
    const CatalogTensor& tensor = catalog[number];
    const FileLayout::Place& place = save.layout.places[number];
    TensorInfo info{.name = tensor.name,
                    .shape = tensor.shape,
                    .dtype = tensor.stored_dtype,
                    .dtype_name = std::string(to_string(tensor.stored_dtype)),
                    .element_bytes = save.plan.tensors[number].element_bytes(),
                    .annotations = tensor.annotations};
    if (tensor.dtype != tensor.stored_dtype) info.original_dtype = tensor.dtype;
    index.tensors.push_back(
        {std::move(info), place.file, place.offset, std::move(datasets[number]), place.first_block});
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

PiecesByTensor SavePlan::pieces_of(const StateEntries& state) const {
  PiecesByTensor pieces(plan.tensors.size());
  auto number = local_tensors.begin();
  for (const auto& [name, tensor] : state.tensors) pieces[*number++] = tensor.pieces;
  return pieces;
}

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
  const std::uint64_t structure = hash_structure(state, settings);
  std::uint8_t has_changed = latest && latest->structure == structure ? 0 : 1;
  mesh.channel().any({&has_changed, 1});
  if (has_changed == 0) return latest;
  latest.reset();
  const std::shared_ptr<SavePlan> save = plan_save(mesh, outline_of(state, mesh.rank()), settings);
  save->structure = structure;
  return latest = save;
}

}  // namespace meshckpt::internal
