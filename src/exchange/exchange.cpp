#include "exchange/exchange.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "base/stopwatch.hpp"
#include "device/rank_device.hpp"
#include "exchange/mpi/mpi_transport.hpp"
#include "exchange/nccl/nccl_transport.hpp"
#include "exchange/transport/device_setup.hpp"

namespace meshckpt::internal {

StepList list_steps(std::span<const Step> steps) {
  StepList list;
  list.reserve(steps.size());
  for (const Step& step : steps) list.push_back(&step);
  return list;
}

std::int64_t owned_bytes(const StepList& steps) {
  std::int64_t bytes = 0;
  for (const Step* step : steps) bytes += step->chunk_bytes;
  return bytes;
}

Exchange::Exchange(Setup setup) : setup_(std::move(setup)) {
  open_nccl();
  setup_.channel.together("take buffers", [this] {
    StepList host_steps;
    StepList device_steps;
    for (const Step* step : setup_.steps) (stays_on_device(*step) ? device_steps : host_steps).push_back(step);
    copier_ = setup_.in_background ? std::make_unique<Copier>() : std::make_unique<Copier>(setup_.mesh, setup_.stream);
    mpi_ = std::make_unique<MpiTransport>(setup_.channel, setup_.plan, setup_.binding, host_steps, *copier_, failure_);
    nccl_ = std::make_unique<NcclTransport>(setup_.channel, setup_.plan, setup_.binding, device_steps,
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
  StepList steps = setup_.steps;
  std::erase_if(steps, [&](const Step* step) { return !units[step->unit].on_device; });
  const std::vector<std::uint8_t> too_wide = units_with_too_many_peers(setup_.mesh, setup_.plan, steps);
  std::erase_if(steps, [&](const Step* step) { return too_wide[step->unit] != 0; });

  NcclNeeds needs = NcclTransport::needs_of(steps, RankDevice::of(setup_.mesh).gpu());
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
  const StepList& steps = setup_.steps;
  double& seconds = setup_.report.phase_seconds["exchange"];
  nccl_->begin();
  std::size_t started = 0;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::span<const std::byte> chunk;
    {
      const Stopwatch stopwatch(seconds);
      for (; started < std::min(i + transport_slots, steps.size()); ++started) {
        const Step& next = *steps[started];
        transport_for(next).start_gather(next, started % transport_slots, sink.destination(next));
      }
      chunk = transport_for(*steps[i]).finish_gather(*steps[i], i % transport_slots);
    }
    failure_.always([&] { failure_.error() ? sink.skip(*steps[i]) : sink.write(*steps[i], chunk); });
    count_step(*steps[i], steps[i]->owners);
  }
  nccl_->end();
  return failure_.error();
}

std::optional<Error> Exchange::scatter(ChunkSource& source) {
  const Phase phase(setup_.channel.watch(), "read and scatter");
  const StepList& steps = setup_.steps;
  double& seconds = setup_.report.phase_seconds["exchange"];
  const auto start = [&](std::size_t i) {
    const Step& step = *steps[i];
    const std::span<std::byte> chunk = transport_for(step).prepare_scatter(step, i % transport_slots);
    if (!chunk.empty()) failure_.attempt([&] { source.read(step, chunk); });
    const Stopwatch stopwatch(seconds);
    transport_for(step).start_scatter(step, i % transport_slots);
  };

  nccl_->begin();
  std::size_t started = 0;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (; started < std::min(i + transport_slots, steps.size()); ++started) start(started);
    {
      const Stopwatch stopwatch(seconds);
      transport_for(*steps[i]).finish_scatter(*steps[i], i % transport_slots);
    }
    count_step(*steps[i], steps[i]->holders);
  }
  nccl_->end();
  return failure_.error();
}

bool Exchange::stays_on_device(const Step& step) const {
  if (step.has_links()) return !nccl_units_.empty() && nccl_units_[step.unit];
  return !setup_.in_background && setup_.plan.units[step.unit].on_device;
}

Transport& Exchange::transport_for(const Step& step) {
  return stays_on_device(step) ? *nccl_ : *mpi_;
}

void Exchange::count_step(const Step& step, std::span<const Link> sent) {
  for (const Link& link : sent) setup_.report.sent_bytes += link.bytes;
  setup_.channel.note_progress();
  if (setup_.meter != nullptr)
    failure_.attempt([&] { setup_.meter->advance(step.chunk_bytes, setup_.channel.watch()); });
}

}  // namespace meshckpt::internal
