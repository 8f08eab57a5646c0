#include "exchange/exchange.hpp"

#include "base/numbers.hpp"
#include "base/stopwatch.hpp"
#include "exchange/mpi_transport.hpp"

namespace meshckpt::internal {
namespace {

/// How far ahead of its reads a rank tells the source what is coming.
constexpr std::int64_t prefetch_bytes = 32 * mib;

}  // namespace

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
  setup_.channel.together("take buffers", [this] {
    copier_ = std::make_unique<Copier>(setup_.mesh, setup_.stream);
    mpi_ =
        std::make_unique<MpiTransport>(setup_.channel, setup_.plan, setup_.binding, setup_.steps, *copier_, failure_);
    if (setup_.meter != nullptr) setup_.meter->start(setup_.channel.watch());
  });
  setup_.report.transport = mpi_->name();
}

std::optional<Error> Exchange::gather(ChunkSink& sink) {
  const Phase phase(setup_.channel.watch(), "gather and write");
  const StepList& steps = setup_.steps;
  double& seconds = setup_.report.phase_seconds["exchange"];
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
  return failure_.error();
}

std::optional<Error> Exchange::scatter(ChunkSource& source) {
  const Phase phase(setup_.channel.watch(), "read and scatter");
  const StepList& steps = setup_.steps;
  double& seconds = setup_.report.phase_seconds["exchange"];
  std::size_t announced = 0;
  std::int64_t bytes_ahead = 0;
  const auto start = [&](std::size_t i) {
    const Step& step = *steps[i];
    const std::span<std::byte> chunk = transport_for(step).prepare_scatter(step, i % transport_slots);
    failure_.attempt([&] {
      for (; announced < steps.size() && bytes_ahead < prefetch_bytes; ++announced) {
        if (steps[announced]->chunk_bytes > 0) source.prefetch(*steps[announced]);
        bytes_ahead += steps[announced]->chunk_bytes;
      }
      bytes_ahead -= step.chunk_bytes;
      if (!chunk.empty()) source.read(step, chunk);
    });
    const Stopwatch stopwatch(seconds);
    transport_for(step).start_scatter(step, i % transport_slots);
  };

  std::size_t started = 0;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (; started < std::min(i + transport_slots, steps.size()); ++started) start(started);
    {
      const Stopwatch stopwatch(seconds);
      transport_for(*steps[i]).finish_scatter(*steps[i], i % transport_slots);
    }
    count_step(*steps[i], steps[i]->holders);
  }
  return failure_.error();
}

Transport& Exchange::transport_for(const Step& /*step*/) {
  return *mpi_;
}

void Exchange::count_step(const Step& step, std::span<const Link> sent) {
  for (const Link& link : sent) setup_.report.sent_bytes += link.bytes;
  setup_.channel.note_progress();
  if (setup_.meter != nullptr)
    failure_.attempt([&] { setup_.meter->advance(step.chunk_bytes, setup_.channel.watch()); });
}

}  // namespace meshckpt::internal
