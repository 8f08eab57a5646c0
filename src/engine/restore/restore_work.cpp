#include "engine/restore/restore_work.hpp"

#include <algorithm>

#include "base/stopwatch.hpp"
#include "device/copy_pattern.hpp"
#include "exchange/distributed_plan.hpp"
#include "exchange/exchange.hpp"
#include "exchange/transport/device_setup.hpp"
#include "plan/mail.hpp"
#include "storage/read/stored_chunks.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::int64_t read_chunk_bytes = 8 * mib;

/// What the ranks together ask of a stored tensor.
enum Demand : std::uint8_t { wanted = 1, through_host = 2 };

std::vector<std::uint8_t> agree_on_demands(Channel& channel, const Plan& plan, const PiecesByTensor& requests) {
  std::vector<std::uint8_t> demands(requests.size());
  for (std::size_t tensor = 0; tensor < requests.size(); ++tensor) {
    for (const HeldPiece& request : requests[tensor]) {
      const bool on_device =
          request.view.memory == Memory::device && packs_on_device(request.view, plan.tensors[tensor].dtype);
      demands[tensor] |= on_device ? wanted : wanted | through_host;
    }
  }
  channel.any(demands);
  return demands;
}

/// In the order of the files, so that storage is read front to back. Returns the size of the wanted tensors.
std::int64_t add_wanted_units(Plan& plan, const Inventory& inventory, const std::vector<std::uint8_t>& demands) {
  std::map<std::pair<std::uint32_t, bool>, std::vector<std::uint32_t>> by_file_and_memory;
  for (std::uint32_t tensor = 0; tensor < demands.size(); ++tensor) {
    if (demands[tensor] != 0)
      by_file_and_memory[{inventory.tensors[tensor].file, demands[tensor] == wanted}].push_back(tensor);
  }
  for (auto& [key, members] : by_file_and_memory) {
    std::stable_sort(members.begin(), members.end(), [&](std::uint32_t a, std::uint32_t b) {
      return inventory.tensors[a].offset < inventory.tensors[b].offset;
    });
    add_units(plan, members, {.on_device = key.second, .file = key.first}, inventory.block_bytes, read_chunk_bytes / 2);
  }
  std::int64_t bytes = 0;
  for (Unit& unit : plan.units) unit.bytes_before = std::exchange(bytes, bytes + unit_bytes(plan, unit));
  return bytes;
}

PlanRules reading_rules(const MeshShape& mesh, const Inventory& inventory, const RestoreOptions& options) {
  PlanRules rules{.direction = Direction::scatter,
                  .granule_bytes = inventory.block_bytes,
                  .chunk_bytes = read_chunk_bytes,
                  .plan_per_group = options.readers == Readers::every_group};
  if (options.readers == Readers::shared || options.replica_axis.empty()) return rules;
  const std::size_t axis = mesh.axis_index(options.replica_axis);
  std::vector<int> first_twins;
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const int group = rank / mesh.strides()[axis] % mesh.axes()[axis].size;
    rules.group_of_rank.push_back(group);
    first_twins.push_back(rank - group * mesh.strides()[axis]);
  }
  if (options.readers == Readers::first_group) {
    rules.delegates = [first_twins = std::move(first_twins)](const Unit&) { return std::span(first_twins); };
  }
  return rules;
}

/// Collective. Whichever rank has the items of a tensor gives them to the rank that plans it.
template <class Item>
std::function<std::span<const Item>(const Span&)> hand_out(Channel& channel, const Plan& plan,
                                                           const Inventory& inventory, ByBlock<Item> own) {
  const Mail mail = channel.deliver("tell the planners of the blocks", [&] {
    std::map<int, ByBlock<Item>> by_planner;
    for (std::size_t unit = 0; unit < plan.units.size() && !own.empty(); ++unit) {
      for (const std::uint32_t tensor : plan.units[unit].tensors) {
        if (auto items = own.extract(tensor))
          by_planner[planning_rank(unit, plan.units.size(), channel.size())].insert(std::move(items));
      }
    }
    own.clear();
    return encode_each(std::move(by_planner));
  });
  ByBlock<Item> handed;
  for (const auto& [sender, message] : mail) handed.merge(wire::decode<ByBlock<Item>>(message));
  return [by_tensor = std::move(handed), block_bytes = inventory.block_bytes](const Span& span) {
    return std::span(by_tensor.at(span.tensor)).subspan(span.begin / block_bytes, ceil_div(span.bytes(), block_bytes));
  };
}

/// Collective. The checksums go on to the owners with their orders.
void tell_of_the_blocks(Channel& channel, const Plan& plan, Listing& listing, PlanRules& rules) {
  const Inventory& inventory = *listing.inventory;
  if (inventory.kind != SourceKind::checkpoint && inventory.kind != SourceKind::local_step) return;
  rules.checksums_of = hand_out(channel, plan, inventory, std::move(listing.checksums));
  if (listing.reader_sets.empty()) return;
  rules.readers_at = [&listing, sets_of = hand_out(channel, plan, inventory, std::move(listing.readers_by_block))](
                         std::uint32_t tensor, std::int64_t byte) {
    return std::span<const int>(listing.reader_sets[sets_of({tensor, byte, byte + 1}).front()]);
  };
}

}  // namespace

void request_offer(const Offer& offer, const Region& wanted, const View& target, RestoreWork& work) {
  Trace trace;
  trace.follow(offer, wanted, target);
  for (Trace::Read& read : trace.reads) {
    work.requests[read.tensor].push_back({std::move(read.region), std::move(read.target)});
  }
  work.zeros.insert(work.zeros.end(), trace.zeros.begin(), trace.zeros.end());
}

bool allows_casts(Validation validation) noexcept {
  return validation == Validation::exact_up_to_dtype || validation == Validation::contains_state_up_to_dtype;
}

void require_writable(const std::string& name, const TensorEntry& tensor) {
  if (!tensor.writable) fail_on(name, ErrorCode::invalid_argument, "its memory is const, or its strides overlap");
}

void read_requests(MeshContext& mesh, const std::filesystem::path& path, Listing& listing, RestoreWork& work,
                   const RestoreOptions& options) {
  Channel& channel = mesh.channel();
  const Inventory& inventory = *listing.inventory;
  RestoreReport& report = work.report;
  const CallersMemory held_memory(PiecesByTensor(work.requests.begin(), work.requests.end()));
  Plan plan;
  {
    const Stopwatch stopwatch(report.phase_seconds["plan"]);
    plan.tensors.reserve(inventory.tensors.size());
    // Nobody can ask for a tensor of an unknown dtype, so any will do for it.
    for (const StoredTensor& tensor : inventory.tensors) {
      plan.tensors.push_back({tensor.info.name, tensor.info.shape, tensor.info.dtype.value_or(DType::uint8)});
    }
    report.bytes = add_wanted_units(plan, inventory, agree_on_demands(channel, plan, held_memory.pieces()));
    PlanRules rules = reading_rules(mesh.shape(), inventory, options);
    rules.chunk_bytes = chunk_bytes_for_devices(mesh, plan, rules.chunk_bytes);
    rules.nodes = mesh.nodes();
    rules.may_use_nccl = mesh.options().device.transport != DeviceTransport::mpi;
    tell_of_the_blocks(channel, plan, listing, rules);
    HeldRegions wanted_regions(work.requests.size());
    std::ranges::transform(work.requests, wanted_regions.begin(), regions_of);
    plan_rounds(channel, plan, wanted_regions, rules);
  }

  const RoundList rounds = list_rounds(plan.rounds);
  ProgressMeter meter(options.progress, owned_bytes(rounds), channel.sum(owned_bytes(rounds)));
  bool direct_io = options.direct_io;
  const Origin origin = settle(direct_io, RestoreOptions().direct_io, mesh.environment().direct_io);
  report.settings["direct_io"] = {direct_io ? "true" : "false", reason_for("direct_io", origin)};
  StoredChunks chunks(inventory, plan, direct_io);
  Exchange exchange({mesh, channel, plan, held_memory, rounds, report, &meter});
  FirstFailure failure;
  failure.attempt([&] {
    for (const View& view : work.zeros) exchange.copier().zero(view);
    exchange.copier().finish();
  });
  if (const std::optional<Error> error = exchange.scatter(chunks)) failure.record(*error);
  chunks.finish(report);
  try {
    read_as_listed(channel, path, inventory, [&] { channel.agree("read", failure.error()); });
  } catch (const Error& error) {
    throw with_tensors_unspecified(error);
  }
}

Error with_tensors_unspecified(const Error& error) {
  return {error.code(), error.cause() + "; the contents of the state's tensors are now unspecified", error.subject(),
          error.rank(), error.action()};
}

}  // namespace meshckpt::internal
