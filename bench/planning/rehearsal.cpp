#include "bench/planning/rehearsal.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/numbers.hpp"
#include "base/wire.hpp"
#include "bench/meters/peak_memory.hpp"
#include "comm/bundles.hpp"
#include "comm/mesh_context.hpp"
#include "engine/save/save_settings.hpp"
#include "plan/duties.hpp"
#include "storage/format/checksum_table.hpp"
#include "storage/format/format.hpp"
#include "storage/read/source_reader.hpp"
#include "storage/write/skeleton.hpp"

namespace meshckpt::bench {
namespace {

using namespace internal;

constexpr int ranks_per_node = 8;
constexpr std::int64_t restore_chunk_bytes = 8 * mib;

/// What the ranks [first, end) send up the tree.
wire::Message merged_catalogs(const ParallelJob& job, int first, int end) {
  Catalog catalog = job.catalog_of(first);
  for (int distance = 1; first + distance < end; distance *= 2) {
    const wire::Message higher = merged_catalogs(job, first + distance, std::min(first + 2 * distance, end));
    merge_catalogs(catalog, wire::decode<Catalog>(higher));
  }
  return wire::encode(catalog);
}

/// Rank 0 merges at every level of the tree. Its partners' encoding and the others' decoding are charged to it too.
Cost agree_on_catalog(const ParallelJob& job, Catalog& agreed) {
  std::vector<Catalog> partners;
  for (int distance = 1; distance < job.ranks(); distance *= 2) {
    partners.push_back(wire::decode<Catalog>(merged_catalogs(job, distance, std::min(2 * distance, job.ranks()))));
  }
  return cost_of([&] {
    Catalog catalog = job.catalog_of(0);
    for (const Catalog& partner : partners) merge_catalogs(catalog, wire::decode<Catalog>(wire::encode(partner)));
    agreed = wire::decode<Catalog>(wire::encode(catalog));
  });
}

std::vector<StoredTensor> stored_tensors(const Settled& settled) {
  std::vector<StoredTensor> tensors;
  for (std::size_t number = 0; number < settled.catalog.size(); ++number) {
    const PlanTensor& tensor = settled.plan.tensors[number];
    const FileLayout::Place& place = settled.layout.places[number];
    const TensorInfo info{.name = tensor.name,
                          .shape = tensor.shape,
                          .dtype = tensor.dtype,
                          .dtype_name = std::string(to_string(tensor.dtype)),
                          .element_bytes = tensor.element_bytes()};
    tensors.push_back({info, place.file, place.offset, settled.datasets[number], place.first_block});
  }
  return tensors;
}

/// On rank 0, whose state.h5 names all tensors.
Cost create_datasets(const Settled& settled, const StorageOptions& storage, const std::vector<std::int64_t>& written) {
  std::vector<Skeleton> skeletons;
  const PeakMemory resident;
  Cost cost = cost_of([&] {
    std::vector<std::int64_t> segments(written.size());
    std::ranges::transform(written, segments.begin(), [&](std::int64_t bytes) {
      return checksum_segment_bytes(ceil_div(bytes, storage.block_bytes));
    });
    const std::int64_t checksum_bytes = place_bundles(segments, storage.alignment, true).bytes;
    const Index index{storage.block_bytes, stored_tensors(settled)};
    for (const std::uint32_t file : files_made_by(0, crews_of(0, settled.layout, settled.nodes, settled.crew_rules))) {
      skeletons.push_back(build_skeleton(index, settled.layout, file, checksum_bytes, [] {}));
    }
  });
  // HDF5 does not use `new`.
  cost.peak_bytes += resident.bytes();
  return cost;
}

/// Each rank has a random generator and a feed.
Manifest manifest_of(int ranks) {
  constexpr std::int64_t bytes = 5000;
  Manifest manifest{.metadata = {.ranks = ranks}, .part_bytes = {}, .blobs = {}};
  for (const auto& [name, kind] : {std::pair("data", BlobKind::feed), std::pair("rng", BlobKind::per_rank)}) {
    for (int rank = 0; rank < ranks; ++rank) {
      manifest.blobs.push_back({name, kind, rank, bytes * std::ssize(manifest.blobs), bytes});
    }
  }
  return manifest;
}

/// On a lister. It receives the records of its ranks, and among several listers three times as many again.
Cost list_blobs(const ParallelJob& job) {
  const int ranks = std::min(job.ranks(), default_ranks_per_lister);
  const wire::Message sent = wire::encode(manifest_of(ranks).blobs);
  return cost_of([&] {
    auto records = wire::decode<std::vector<StoredBlob>>(wire::Message(sent));
    for (int round = 0; round < 3 && ranks < job.ranks(); ++round) {
      records = wire::decode<std::vector<StoredBlob>>(wire::encode(records));
    }
    const std::string text = seal(manifest_records(records, false));
    FileImage().put(0, std::as_bytes(std::span(text)));
  });
}

/// On rank 0.
Cost read_manifest(const ParallelJob& job) {
  const std::string stored = seal(write_manifest(manifest_of(job.ranks())));
  return cost_of([&] { (void)parse_manifest(unseal(stored)); });
}

/// Every rank gets it from rank 0, without the checksums.
Cost receive_inventory(const Settled& settled, const StorageOptions& storage, Inventory& received) {
  Inventory inventory;
  inventory.block_bytes = storage.block_bytes;
  inventory.tensors = stored_tensors(settled);
  const wire::Message sent = wire::encode(inventory);
  return cost_of([&] { received = wire::decode<Inventory>(wire::Message(sent)); });
}

Plan units_to_read(const Inventory& inventory) {
  Plan plan;
  std::map<std::uint32_t, std::vector<std::uint32_t>> by_file;
  for (const StoredTensor& tensor : inventory.tensors) {
    by_file[tensor.file].push_back(static_cast<std::uint32_t>(plan.tensors.size()));
    plan.tensors.push_back({tensor.info.name, tensor.info.shape, tensor.info.dtype.value()});
  }
  for (auto& [file, members] : by_file) {
    std::stable_sort(members.begin(), members.end(), [&](std::uint32_t a, std::uint32_t b) {
      return inventory.tensors[a].offset < inventory.tensors[b].offset;
    });
    add_units(plan, members, {.file = file}, inventory.block_bytes, restore_chunk_bytes / 2);
  }
  std::int64_t bytes = 0;
  for (Unit& unit : plan.units) unit.bytes_before = std::exchange(bytes, bytes + unit_bytes(plan, unit));
  return plan;
}

}  // namespace

Cost Rehearsal::total() const {
  Cost sum;
  for (const auto& [name, cost] : phases) sum.then(cost);
  return sum;
}

Settled settle_layout(const ParallelJob& job, const StorageOptions& storage, Rehearsal& rehearsal) {
  Settled settled;
  for (int rank = 0; rank < job.ranks(); ++rank) settled.nodes.push_back(rank / ranks_per_node);
  settled.crew_rules = PlanSettings::of({.storage = storage}, {}).crew_rules();
  rehearsal.phases.emplace_back("merge catalogs", agree_on_catalog(job, settled.catalog));
  const Cost cost = cost_of([&] {
    settled.layout = lay_out_files(settled.catalog, job.ranks(), storage, settled.plan,
                                   [&](const RankSet& group, std::int64_t bytes) {
                                     return choose_spread(group, bytes, settled.nodes, settled.crew_rules);
                                   });
    (void)crews_of(0, settled.layout, settled.nodes, settled.crew_rules);
    std::vector<std::string_view> names;
    for (const CatalogTensor& tensor : settled.catalog) names.emplace_back(tensor.name);
    settled.datasets = format::dataset_paths(names);
  });
  rehearsal.phases.emplace_back("lay out files", cost);
  return settled;
}

Rehearsal rehearse_save(const ParallelJob& job, const Settled& settled, const StorageOptions& storage,
                        int sampled_ranks, Rehearsal begun) {
  const PlanRules rules{.granule_bytes = std::max(storage.block_bytes, storage.alignment),
                        .chunk_bytes = storage.transfer_bytes,
                        .delegates = Delegates(settled.layout, settled.nodes, settled.crew_rules)};
  Plan plan = settled.plan;
  rehearse_rounds(job, settled, plan, rules, sampled_ranks, begun);
  begun.phases.emplace_back("create datasets", create_datasets(settled, storage, begun.storage_bytes));
  begun.phases.emplace_back("list blobs", list_blobs(job));
  return begun;
}

Rehearsal rehearse_restore(const ParallelJob& job, const Settled& settled, const StorageOptions& storage,
                           int sampled_ranks) {
  Rehearsal rehearsal;
  Inventory inventory;
  Plan plan;
  rehearsal.phases.emplace_back("read manifest", read_manifest(job));
  rehearsal.phases.emplace_back("receive inventory", receive_inventory(settled, storage, inventory));
  rehearsal.phases.emplace_back("list units", cost_of([&] { plan = units_to_read(inventory); }));
  const StoredTensor& last = inventory.tensors.back();
  const std::vector<std::uint64_t> checksums(last.first_block + ceil_div(last.bytes(), storage.block_bytes));
  // Rank 0 holds them all, and the messages with them, until those are sent.
  const Cost handing_out = cost_of([&] { (void)wire::encode(std::vector(checksums)); });
  rehearsal.phases.emplace_back("hand out checksums", handing_out);
  const PlanRules rules{.direction = Direction::scatter,
                        .granule_bytes = storage.block_bytes,
                        .chunk_bytes = restore_chunk_bytes,
                        .nodes = settled.nodes,
                        .checksums_of = [&](const Span& span) { return checksums_of(span, inventory, checksums); }};
  rehearse_rounds(job, settled, plan, rules, sampled_ranks, rehearsal);
  return rehearsal;
}

}  // namespace meshckpt::bench
