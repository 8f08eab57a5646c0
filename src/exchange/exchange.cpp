#include "exchange/exchange.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "base/stopwatch.hpp"
#include "device/rank_device.hpp"
#include "exchange/mpi/mpi_transport.hpp"
#include "exchange/nccl/nccl_transport.hpp"
#include "exchange/transport/device_setup.hpp"

namespace meshckpt::internal {

RoundList list_rounds(std::span<const Round> rounds) {
  RoundList list;
  list.reserve(rounds.size());
  for (const Round& round : rounds) list.push_back(&round);
  return list;
}

std::int64_t owned_bytes(const RoundList& rounds) {
  std::int64_t bytes = 0;
  for (const Round* round : rounds) bytes += round->chunk_bytes;
  return bytes;
}

Exchange::Exchange(Setup setup) : setup_(std::move(setup)) {
  open_nccl();
  setup_.channel.together("take buffers", [this] {
    RoundList host_rounds;
    RoundList device_rounds;
    for (const Round* round : setup_.rounds) (stays_on_device(*round) ? device_rounds : host_rounds).push_back(round);
    copier_ = setup_.in_background ? std::make_unique<Copier>() : std::make_unique<Copier>(setup_.mesh, setup_.stream);
    mpi_ = std::make_unique<MpiTransport>(setup_.channel, setup_.plan, setup_.held_memory, host_rounds, *copier_,
                                          failure_);
    nccl_ = std::make_unique<NcclTransport>(setup_.channel, setup_.plan, setup_.held_memory, device_rounds,
                                            nccl_units_.empty() ? nullptr : &NcclLinks::of(setup_.mesh), *copier_,
                                            failure_);
    if (setup_.meter != nullptr) setup_.meter->start(setup_.channel.watch());
  });
  name_transport();
}

/// A unit whose chunks link too many ranks, as a small tensor split over a whole job does, is left to MPI on its own.
void Exchange::open_nccl() {
  const std::vector<Unit>& units = setup_.plan.units;
  if (setup_.in_background || std::ranges::none_of(units, &Unit::on_device)) return;
  const Stopwatch stopwatch(setup_.report.phase_seconds["connect"]);
  RoundList rounds = setup_.rounds;
  std::erase_if(rounds, [&](const Round* round) { return !units[round->unit].on_device; });
  const std::vector<std::uint8_t> too_wide = units_with_too_many_peers(setup_.mesh, setup_.plan, rounds);
  std::erase_if(rounds, [&](const Round* round) { return too_wide[round->unit] != 0; });

  NcclNeeds needs = NcclTransport::needs_of(rounds, RankDevice::of(setup_.mesh).gpu());
  needs.leaves_units_out = std::ranges::count(too_wide, 1) > 0;
  if (!NcclLinks::of(setup_.mesh).open(needs)) return;
  for (std::size_t unit = 0; unit < units.size(); ++unit)
    nccl_units_.push_back(units[unit].on_device && too_wide[unit] == 0);
}

/// A background save has several exchanges and one report.
void Exchange::name_transport() {
  std::string& name = setup_.report.transport;
  if (!nccl_units_.empty()) name = std::ranges::count(nccl_units_, false) == 0 ? "nccl" : "mpi+nccl";
  if (name.empty()) name = "mpi";
}

std::optional<Error> Exchange::gather(ChunkSink& sink) {
  const Phase phase(setup_.channel.watch(), "gather and write");
  const RoundList& rounds = setup_.rounds;
  double& seconds = setup_.report.phase_seconds["exchange"];
  nccl_->begin();
  std::size_t started = 0;
  for (std::size_t i = 0; i < rounds.size(); ++i) {
    std::span<const std::byte> chunk;
    {
      const Stopwatch stopwatch(seconds);
      for (; started < std::min(i + transport_slots, rounds.size()); ++started) {
        const Round& next = *rounds[started];
        transport_for(next).start_gather(next, started % transport_slots, sink.destination(next));
      }
      chunk = transport_for(*rounds[i]).finish_gather(*rounds[i], i % transport_slots);
    }
    failure_.always([&] { failure_.error() ? sink.skip(*rounds[i]) : sink.write(*rounds[i], chunk); });
    count_round(*rounds[i], rounds[i]->owners);
  }
  nccl_->end();
  return failure_.error();
}

std::optional<Error> Exchange::scatter(ChunkSupplier& supplier) {
  const Phase phase(setup_.channel.watch(), "read and scatter");
  const RoundList& rounds = setup_.rounds;
  double& seconds = setup_.report.phase_seconds["exchange"];
  const auto start = [&](std::size_t i) {
    const Round& round = *rounds[i];
    const std::span<std::byte> chunk = transport_for(round).prepare_scatter(round, i % transport_slots);
    if (!chunk.empty()) failure_.attempt([&] { supplier.read(round, chunk); });
    const Stopwatch stopwatch(seconds);
    transport_for(round).start_scatter(round, i % transport_slots);
  };

  nccl_->begin();
  std::size_t started = 0;
  for (std::size_t i = 0; i < rounds.size(); ++i) {
    for (; started < std::min(i + transport_slots, rounds.size()); ++started) start(started);
    {
      const Stopwatch stopwatch(seconds);
      transport_for(*rounds[i]).finish_scatter(*rounds[i], i % transport_slots);
    }
    count_round(*rounds[i], rounds[i]->holders);
  }
  nccl_->end();
  return failure_.error();
}

bool Exchange::stays_on_device(const Round& round) const {
  if (round.has_links()) return !nccl_units_.empty() && nccl_units_[round.unit];
  return !setup_.in_background && setup_.plan.units[round.unit].on_device;
}

Transport& Exchange::transport_for(const Round& round) {
  return stays_on_device(round) ? *nccl_ : *mpi_;
}

void Exchange::count_round(const Round& round, std::span<const Link> sent) {
  for (const Link& link : sent) setup_.report.sent_bytes += link.bytes;
  setup_.channel.note_progress();
  if (setup_.meter != nullptr)
    failure_.attempt([&] { setup_.meter->advance(round.chunk_bytes, setup_.channel.watch()); });
}

}  // namespace meshckpt::internal
