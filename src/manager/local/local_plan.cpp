#include "manager/local/local_plan.hpp"

#include <algorithm>

#include "exchange/distributed_plan.hpp"
#include "plan/copies.hpp"
#include "plan/file_layout.hpp"
#include "plan/mail.hpp"
#include "storage/format/documents.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::int64_t chunk_alignment = 64;

/// What an owner tells another keeper of a chunk.
struct CopyOrder {
  std::vector<Span> spans;
  bool travels = true;

  static auto fields(auto& s) { return std::tie(s.spans, s.travels); }
};

std::pair<std::uint32_t, std::int64_t> start_of(const std::vector<Span>& spans) {
  return {spans.front().tensor, spans.front().begin};
}

/// Puts a chunk at the end of the slot, and returns its position.
std::size_t keep_chunk(LocalPlan& local, const std::vector<Span>& spans, bool is_copy) {
  const auto continues = [&](const Span& span) {
    if (local.extents.empty()) return false;
    const LocalExtent& last = local.extents.back();
    return last.is_copy == is_copy && last.span.tensor == span.tensor && last.span.end == span.begin;
  };
  if (!continues(spans.front())) local.slot_bytes = round_up(local.slot_bytes, chunk_alignment);
  LocalPlan::KeptChunk chunk{.spans = spans, .offset = local.slot_bytes, .first_block = local.blocks};
  for (const Span& span : spans) {
    if (continues(span)) {
      local.extents.back().span.end = span.end;
    } else {
      local.extents.push_back({span, chunk.offset + chunk.bytes, is_copy});
    }
    chunk.bytes += span.bytes();
    chunk.blocks += ceil_div(span.bytes(), local.block_bytes);
  }
  local.slot_bytes += chunk.bytes;
  local.blocks += chunk.blocks;
  local.chunks.push_back(std::move(chunk));
  return local.chunks.size() - 1;
}

/// Returns the rounds in the order of their chunks.
std::vector<Round*> keep_gathered_chunks(LocalPlan& local) {
  std::vector<Round*> rounds;
  for (Round& round : local.plan.rounds) {
    if (!round.spans.empty()) rounds.push_back(&round);
  }
  std::ranges::sort(rounds, {}, [](const Round* round) { return std::pair(round->is_copy, start_of(round->spans)); });
  local.chunk_offsets.resize(local.plan.rounds.size());
  for (Round* round : rounds) {
    const std::int64_t offset = local.chunks[keep_chunk(local, round->spans, round->is_copy)].offset;
    local.chunk_offsets[round - local.plan.rounds.data()] = offset;
    for (Fragment& fragment : std::exchange(round->own, {})) local.own.emplace_back(std::move(fragment), offset);
  }
  local.first_received = local.chunks.size();
  local.received_offset = local.slot_bytes;
  return rounds;
}

void place_fragments(LocalPlan& local) {
  local.linked_rounds = list_rounds(local.plan.rounds);
  std::erase_if(local.linked_rounds, [](const Round* round) { return !round->has_links(); });
  local.fragment_offsets.resize(local.plan.held_fragments);
  local.for_each_fragment_to_send([&](const Fragment& fragment) {
    local.fragment_offsets[fragment.id] = std::exchange(local.scratch_bytes, local.scratch_bytes + fragment.bytes);
  });
}

Mail order_copies(LocalPlan& local, const HostRing& ring, int rank, int copies) {
  std::map<int, std::vector<CopyOrder>> orders;
  const std::vector<Round*> rounds = keep_gathered_chunks(local);
  for (std::size_t chunk = 0; chunk < rounds.size() && !rounds[chunk]->is_copy; ++chunk) {
    const auto order = [&](int keeper, bool travels) {
      orders[keeper].push_back({rounds[chunk]->spans, travels});
      local.kept_by[keeper].push_back({chunk, travels});
    };
    for (const int twin : rounds[chunk]->copied_by) order(twin, false);
    for (const int partner : ring.partners_needed(rank, rounds[chunk]->copied_by, copies)) order(partner, true);
  }
  local.partners = ring.partners_needed(rank, {}, copies);
  return encode_each(std::move(orders));
}

void take_copy_orders(LocalPlan& local, const Mail& mail) {
  std::map<std::pair<std::uint32_t, std::int64_t>, std::size_t> gathered;
  for (std::size_t chunk = 0; chunk < local.chunks.size(); ++chunk)
    gathered[start_of(local.chunks[chunk].spans)] = chunk;
  for (const auto& [owner, message] : mail) {
    for (const auto& [spans, travels] : wire::decode<std::vector<CopyOrder>>(message)) {
      local.kept_for[owner].push_back(
          {travels ? keep_chunk(local, spans, true) : gathered.at(start_of(spans)), travels});
    }
  }
}

std::string index_of(const LocalPlan& local) {
  Index index{.block_bytes = local.block_bytes, .tensors = {}};
  for (const CatalogTensor& tensor : local.catalog) index.tensors.push_back({info_of(tensor), 0, 0, {}, 0});
  return write_index(index);
}

std::shared_ptr<LocalPlan> plan_local(MeshContext& mesh, Outline outline, StorageOptions storage, int copies) {
  Channel& channel = mesh.channel();
  auto local = std::make_shared<LocalPlan>();
  // So that each tiny tensor is one block, and lies on one set of hosts.
  local->block_bytes = storage.block_bytes = std::max(storage.block_bytes, tiny_tensor_limit(storage.block_bytes));
  local->catalog = channel.merge_all("compare the ranks' tensors", std::move(outline.tensors), merge_catalogs);
  local->local_tensors = tensors_added_by(channel.rank(), local->catalog);
  for (CatalogTensor& tensor : local->catalog) {
    tensor.on_device = false;
    local->total_bytes += tensor.stored_bytes();
  }
  channel.together("form the units", [&] {
    (void)lay_out_files(local->catalog, channel.size(), storage, local->plan,
                        [](const RankSet& /*group*/, std::int64_t /*bytes*/) { return Spread(); });
    if (channel.is_root()) local->index = index_of(*local);
  });
  const HostRing ring(mesh.nodes());
  plan_rounds(channel, local->plan,
              regions_by_tensor(std::move(outline.regions), local->local_tensors, local->catalog.size()),
              {.granule_bytes = storage.block_bytes,
               .chunk_bytes = storage.transfer_bytes,
               .false_replicas = &mesh.kept().false_replicas,
               .ring = &ring,
               .copies = copies});
  const Mail mail =
      channel.deliver("order the copies", [&] { return order_copies(*local, ring, channel.rank(), copies); });
  channel.together("lay out the slot", [&] {
    take_copy_orders(*local, mail);
    place_fragments(*local);
  });
  return local;
}

}  // namespace

void plan_local_save(MeshContext& mesh, const StateEntries& state, const PlanSettings& settings, int copies,
                     std::shared_ptr<const LocalPlan>& latest) {
  const std::uint64_t structure = hash_structure(mesh, state, settings.describe());
  if (!mesh.channel().on_any_rank(!latest || latest->structure != structure)) return;
  latest.reset();
  const std::shared_ptr<LocalPlan> local = plan_local(mesh, outline_of(state, mesh.rank()), settings.storage, copies);
  local->structure = structure;
  latest = local;
}

}  // namespace meshckpt::internal
