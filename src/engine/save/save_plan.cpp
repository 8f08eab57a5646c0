#include "engine/save/save_plan.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/hash.hpp"
#include "base/numbers.hpp"
#include "device/copy_pattern.hpp"
#include "exchange/distributed_plan.hpp"
#include "exchange/transport/device_setup.hpp"
#include "plan/delegates.hpp"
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

void lay_out(SavePlan& save, const Catalog& catalog, const Channel& channel, const StorageOptions& storage) {
  save.block_bytes = storage.block_bytes;
  save.layout = lay_out_files(catalog, channel.size(), storage, save.plan);
  std::vector<std::string_view> names;
  for (std::uint32_t number = 0; number < catalog.size(); ++number) {
    const CatalogTensor& tensor = catalog[number];
    names.emplace_back(tensor.name);
    if (tensor.holders.contains(channel.rank())) save.local_tensors.push_back(number);
    save.total_bytes += tensor.stored_bytes();
    if (tensor.frozen) save.frozen_bytes += tensor.stored_bytes();
  }
  save.datasets = format::dataset_paths(names);
}

void plan_writes(SavePlan& save, MeshContext& mesh, HeldRegions own, const PlanSettings& settings) {
  const StorageOptions& storage = settings.storage;
  PlanRules rules{.granule_bytes = std::max(storage.block_bytes, storage.alignment),
                  .chunk_bytes = chunk_bytes_for_devices(mesh, save.plan, storage.transfer_bytes),
                  .check_all_twins = settings.check_replicas};
  std::map<const RankSet*, std::vector<int>> delegates;
  if (storage.writers_per_node > 0) {
    rules.delegates = [&, nodes = std::span(mesh.nodes())](const Unit& unit) -> std::span<const int> {
      const auto [known, is_new] = delegates.try_emplace(&save.writers_of(unit));
      if (is_new) known->second = writers_of_nodes(*known->first, nodes, storage.writers_per_node);
      return known->second;
    };
  }
  Plan& plan = save.plan;
  HeldRegions held(plan.tensors.size());
  for (std::size_t at = 0; at < own.size(); ++at) held[save.local_tensors[at]] = std::move(own[at]);
  plan_rounds(mesh.channel(), plan, held, rules);
  if (settings.collective) {
    add_idle_rounds(plan,
                    [&](const Unit& unit) { return !unit.packed && save.writers_of(unit).contains(mesh.rank()); });
  }
  save.unfrozen_rounds = std::count_if(plan.rounds.begin(), plan.rounds.end(), [&](const Round& round) {
    return !save.layout.files[plan.units[round.unit].file].frozen;
  });
}

/// Gives each rank its pages of the table, and returns the table's size.
std::int64_t place_checksums(SavePlan& save, Channel& channel) {
  std::int64_t blocks = 0;
  for (const Round& round : save.plan.rounds) {
    for (const Span& span : round.spans) blocks += ceil_div(span.bytes(), save.block_bytes);
  }
  const auto segments = channel.all_gather(round_up(checksum_segment_bytes(blocks), save.page_bytes));
  save.checksums_offset =
      std::accumulate(segments.begin(), segments.begin() + channel.rank(), save.layout.files.front().data_end);
  return std::accumulate(segments.begin(), segments.end(), std::int64_t{0});
}

Index index_of(const SavePlan& save, const Catalog& catalog) {
  Index index;
  index.block_bytes = save.block_bytes;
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
    index.tensors.push_back({std::move(info), place.file, place.offset, save.datasets[number], place.first_block});
  }
  return index;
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
  save->page_bytes = std::max<std::int64_t>(::sysconf(_SC_PAGESIZE), 4 * kib);
  channel.maximum({&save->page_bytes, 1});
  settings.storage.alignment = std::max(settings.storage.alignment, save->page_bytes);
  const Catalog catalog = channel.merge_all("compare the ranks' tensors", std::move(outline.tensors), merge_catalogs);
  channel.together("lay out the files", [&] { lay_out(*save, catalog, channel, settings.storage); });
  plan_writes(*save, mesh, std::move(outline.regions), settings);
  const std::int64_t checksum_bytes = place_checksums(*save, channel);
  save->blobs_offset = channel.from_root("create the datasets", [&] {
    save->skeleton =
        build_skeleton(index_of(*save, catalog), save->layout, checksum_bytes, [&] { channel.note_progress(); });
    return round_up(save->skeleton.front().bytes(), save->page_bytes);
  });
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
