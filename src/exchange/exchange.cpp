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
    take_buffers();
    if (setup_.meter != nullptr) setup_.meter->start(setup_.channel.watch());
  });
  name_transport();
}

void Exchange::take_buffers() {
  RoundList host_rounds;
  RoundList device_rounds;
  for (const Round* round : setup_.rounds) (stays_on_device(*round) ? device_rounds : host_rounds).push_back(round);
  copier_ = setup_.in_background ? std::make_unique<Copier>() : std::make_unique<Copier>(setup_.mesh);
  mpi_ =
      std::make_unique<MpiTransport>(setup_.channel, setup_.plan, setup_.held_memory, host_rounds, *copier_, failure_);
  nccl_ =
      std::make_unique<NcclTransport>(setup_.channel, setup_.plan, setup_.held_memory, device_rounds,
                                      nccl_units_.empty() ? nullptr : &NcclLinks::of(setup_.mesh), *copier_, failure_);
  BufferRing::Demand demand;
  for (const Round* round : setup_.rounds) {
    if (transport_for(*round).chunk_in_place(*round) == nullptr) demand.add(round->chunk_bytes);
  }
  chunks_ = BufferRing(copier_->host_buffer(demand.ring_bytes()));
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

  NcclNeeds needs = NcclTransport::needs_of(rounds, RankDevice::of(setup_.mesh).gpus());
  needs.leaves_units_out = std::ranges::count(too_wide, 1) > 0;
  if (const std::optional<std::string> why_not = NcclLinks::of(setup_.mesh).open(needs)) {
    setup_.report.settings["transport"] = {std::string(setup_.mesh.group().engine()), *why_not};
    return;
  }
  for (std::size_t unit = 0; unit < units.size(); ++unit)
    nccl_units_.push_back(units[unit].on_device && too_wide[unit] == 0);
}

/// A background save has several exchanges and one report.
void Exchange::name_transport() {
  std::string& name = setup_.report.transport;
  const std::string engine(setup_.mesh.group().engine());
  if (!nccl_units_.empty()) name = std::ranges::count(nccl_units_, false) == 0 ? "nccl" : engine + "+nccl";
  if (name.empty()) name = engine;
  if (!setup_.in_background) setup_.report.device_bytes = NcclLinks::device_bytes_of(setup_.mesh);
}

// In `active_`, the rounds that are being written come first, and then the `in_transport` that are being gathered.
std::optional<Error> Exchange::gather(ChunkSink& sink) {
  const Phase phase(setup_.channel.watch(), "gather and write");
  double& seconds = setup_.report.phase_seconds["exchange"];
  auto next = setup_.rounds.begin();
  std::size_t in_transport = 0;
  const auto start_next = [&] {
    if (next == setup_.rounds.end()) return false;
    const Round& round = **next;
    if (active_.empty()) meet_before(&round, sink);
    std::byte* const kept = sink.destination(round);
    if (sink.meets_before(&round) || !can_start(round, in_transport > 0 ? &active_.back() : nullptr)) return false;
    if (!try_to_begin(round, kept)) return false;
    const Stopwatch stopwatch(seconds);
    transport_for(round).start_gather(round, active_.back().chunk, kept != nullptr);
    ++next;
    ++in_transport;
    return true;
  };
  const auto hand_oldest_to_sink = [&] {
    Active& gathered = active_[active_.size() - in_transport--];
    {
      const Stopwatch stopwatch(seconds);
      transport_for(*gathered.round).finish_gather();
    }
    if (gathered.bytes().empty()) return;
    failure_.attempt([&] { gathered.storage = sink.write(*gathered.round, gathered.bytes()); });
  };

  nccl_->begin();
  while (next != setup_.rounds.end() || !active_.empty()) {
    const bool oldest_is_written = active_.size() > in_transport && active_.front().storage.done();
    if (!oldest_is_written && start_next()) continue;
    if (!oldest_is_written && in_transport > 0) {
      hand_oldest_to_sink();
    } else {
      const Active& oldest = active_.front();
      await_storage(oldest);
      if (!oldest.bytes().empty()) failure_.attempt([&] { sink.note_written(*oldest.round); });
      end_oldest(oldest.round->owners);
    }
  }
  meet_before(nullptr, sink);
  nccl_->end();
  return failure_.error();
}

// In `active_`, the `in_transport` that are being scattered come first, and then the rounds that are being read.
std::optional<Error> Exchange::scatter(ChunkSupplier& supplier) {
  const Phase phase(setup_.channel.watch(), "read and scatter");
  double& seconds = setup_.report.phase_seconds["exchange"];
  auto next = setup_.rounds.begin();
  std::size_t in_transport = 0;
  const auto can_scatter_next = [&] {
    if (in_transport == active_.size()) return false;
    const Active& read = active_[in_transport];
    return in_transport == 0 || (read.storage.done() && can_start(*read.round, &active_[in_transport - 1]));
  };

  nccl_->begin();
  while (next != setup_.rounds.end() || !active_.empty()) {
    for (; next != setup_.rounds.end() && try_to_begin(**next, nullptr); ++next) {
      Active& begun = active_.back();
      if (!begun.bytes().empty()) failure_.attempt([&] { begun.storage = supplier.read(**next, begun.bytes()); });
    }
    if (can_scatter_next()) {
      const Active& read = active_[in_transport++];
      await_storage(read);
      const Stopwatch stopwatch(seconds);
      transport_for(*read.round).start_scatter(*read.round, read.chunk);
    } else {
      {
        const Stopwatch stopwatch(seconds);
        transport_for(*active_.front().round).finish_scatter();
      }
      --in_transport;
      end_oldest(active_.front().round->holders);
    }
  }
  nccl_->end();
  return failure_.error();
}

// A rank that is in one transport's call does not move the other's messages, so they take turns.
bool Exchange::can_start(const Round& round, const Active* latest_in_transport) {
  Transport& transport = transport_for(round);
  return latest_in_transport == nullptr ||
         (&transport_for(*latest_in_transport->round) == &transport && transport.has_room_for(round));
}

bool Exchange::try_to_begin(const Round& round, std::byte* destination) {
  constexpr std::size_t most_active = 64;
  if (active_.size() == most_active) return false;
  std::byte* const given = destination != nullptr ? destination : transport_for(round).chunk_in_place(round);
  const std::int64_t needed = given != nullptr ? 0 : round.chunk_bytes;
  if (!chunks_.has_room(needed)) return false;
  std::byte* const lent = chunks_.take(needed);
  active_.push_back({&round, given != nullptr ? given : lent});
  return true;
}

void Exchange::await_storage(const Active& active) {
  using namespace std::chrono_literals;
  if (!active.storage.done())
    setup_.channel.wait_until([&] { return active.storage.done(mpi_->poll() ? 500us : 5ms); });
  failure_.always([&] { active.storage.finish(); });
}

void Exchange::meet_before(const Round* round, ChunkSink& sink) {
  while (sink.meets_before(round)) {
    failure_.always([&] { sink.meet(failure_.error().has_value()); });
    setup_.channel.note_progress();
  }
}

bool Exchange::stays_on_device(const Round& round) const {
  if (round.has_links()) return !nccl_units_.empty() && nccl_units_[round.unit];
  return !setup_.in_background && setup_.plan.units[round.unit].on_device;
}

Transport& Exchange::transport_for(const Round& round) {
  return stays_on_device(round) ? *nccl_ : *mpi_;
}

void Exchange::end_oldest(std::span<const Link> sent) {
  const Round& round = *active_.front().round;
  active_.pop_front();
  chunks_.give_back_oldest();
  for (const Link& link : sent) setup_.report.sent_bytes += link.bytes;
  for (const Link& link : round.owners) setup_.report.sent_bytes += link.bytes * std::ssize(link.relays);
  setup_.channel.note_progress();
  if (setup_.meter != nullptr)
    failure_.attempt([&] { setup_.meter->advance(round.chunk_bytes, setup_.channel.watch()); });
}

}  // namespace meshckpt::internal
