#include "manager/saving/background_save.hpp"

#include <deque>

#include "base/hash.hpp"
#include "base/stopwatch.hpp"

namespace meshckpt::internal {

/// Keeps a gathered chunk if it has a place in staging memory, and else writes it.
class BackgroundSave::Sink final : public ChunkSink {
 public:
  Sink(BackgroundSave& save, ChunkSink& writer, Watchdog::Watch& watch) : save_(save), writer_(writer), watch_(watch) {}

  [[nodiscard]] std::byte* destination(const Round& round) override { return save_.staging_.chunk(round).data(); }

  [[nodiscard]] Job write(const Round& round, std::span<const std::byte> chunk) override {
    return destination(round) != nullptr ? Job() : writer_.write(round, chunk);
  }

  void note_written(const Round& round) override {
    if (destination(round) == nullptr) save_.meter_.advance(round.chunk_bytes, watch_);
  }

 private:
  BackgroundSave& save_;
  ChunkSink& writer_;
  Watchdog::Watch& watch_;
};

BackgroundSave::BackgroundSave(Setup setup, const SaveOptions& options)
    : setup_(std::move(setup)),
      staging_(setup_.mesh, setup_.job.plan(), reads_in_place() ? RoundList() : setup_.job.rounds(),
               setup_.max_staging_bytes, setup_.channel != nullptr, setup_.staging_memory),
      callback_(options.progress),
      meter_(
          [this](const Progress& progress) {
            const std::scoped_lock lock(callback_mutex_);
            if (callback_) callback_(progress);
          },
          owned_bytes(setup_.job.rounds()), setup_.job.bytes_to_write()) {
  setup_.job.report().transport = setup_.mesh.group().engine();
  Channel& callers = setup_.mesh.channel();
  // All ranks must know that there is room before any writes, and a thread without MPI could not tell them.
  if (staging_.needs_gather_in_save() || needs_later_calls()) {
    failure_.attempt([&] { setup_.job.driver().reserve(callers); });
  }
  if (staging_.needs_gather_in_save() && !failure_.error()) gather_in_save();
  // Made here even if another thread uses it, so that it follows the caller's stream as far as that is now.
  failure_.attempt([&] { copier_.emplace(setup_.mesh); });
  if (!setup_.borrow) copy_in([&] { callers.watch().feed(); });
  task_ = std::make_unique<Task>(
      "meshckpt-save", [this] { setup_.channel != nullptr ? write_and_commit(*setup_.channel) : write_alone(); });
}

void BackgroundSave::gather_in_save() {
  SaveJob& job = setup_.job;
  Channel& channel = setup_.mesh.channel();
  const RoundList rounds = job.in_writing_order(staging_.gathered_in_save());
  job.driver().write_early(channel, [&](ChunkSink& writer) {
    Sink sink(*this, writer, channel.watch());
    return Exchange({setup_.mesh, channel, job.plan(), job.held_memory(), rounds, job.report()}).gather(sink);
  });
  if (job.report().transport == "nccl" && staging_.needs_gather_later()) job.report().transport = "mpi+nccl";
}

void BackgroundSave::copy_in(const std::function<void()>& on_progress) {
  failure_.attempt([&] {
    const Stopwatch stopwatch(setup_.job.report().phase_seconds["stage"]);
    failure_.attempt([&] { staging_.copy_in(setup_.job.held_memory(), *copier_, on_progress); });
    copier_->finish();
  });
  copier_.reset();
  staged_promise_.set_value();
}

void BackgroundSave::finish_staging(const std::function<void()>& on_progress) {
  if (setup_.borrow) copy_in(on_progress);
  if (failure_.error()) throw Error(*failure_.error());
  if (!is_loan()) return;
  // Whoever fills it has a deadline of its own.
  const std::shared_future<void>& filled = setup_.job.loan()->filled;
  while (filled.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready) on_progress();
  filled.get();
}

void BackgroundSave::write_staged_chunks(ChunkSink& writer, Watchdog::Watch& watch,
                                         const std::function<void()>& on_progress) {
  std::deque<std::pair<const Round*, Job>> in_flight;
  const auto finish_all_but = [&](std::size_t count) {
    for (; in_flight.size() > count; in_flight.pop_front()) {
      in_flight.front().second.finish();
      meter_.advance(in_flight.front().first->chunk_bytes, watch);
      on_progress();
    }
  };
  for (const Round* round : setup_.job.in_writing_order(staging_.written_later())) {
    in_flight.emplace_back(round, writer.write(*round, staging_.chunk(*round)));
    finish_all_but(2 * storage_streams);
  }
  finish_all_but(0);
}

void BackgroundSave::write_and_commit(Channel& channel) {
  SaveJob& job = setup_.job;
  const auto on_progress = [&] { channel.note_progress(); };
  const auto write = [&](ChunkSink& writer) {
    channel.together("begin to write", [&] { meter_.start(channel.watch()); });
    Exchange exchange({.mesh = setup_.mesh,
                       .channel = channel,
                       .plan = job.plan(),
                       .held_memory = reads_in_place() ? job.held_memory() : staging_,
                       .rounds = reads_in_place() ? job.in_writing_order(job.rounds()) : staging_.gathered_later(),
                       .report = job.report(),
                       .in_background = true});
    Sink sink(*this, writer, channel.watch());
    FirstFailure failure;
    if (const std::optional<Error> error = exchange.gather(sink)) failure.record(*error);
    const Phase phase(channel.watch(), "write");
    failure.attempt([&] { write_staged_chunks(writer, channel.watch(), on_progress); });
    return failure.error();
  };
  {
    const Phase phase(channel.watch(), setup_.action);
    channel.together("staged", [&] { finish_staging(on_progress); });
    job.driver().complete(channel, write, setup_.before_publish);
  }
  durable_at_ = Clock::now();
  if (channel.is_root()) setup_.after_publish();
  setup_.conclude(channel, *durable_at_);
}

void BackgroundSave::write_alone() {
  Watchdog::Watch watch(setup_.mesh.watchdog());
  const Phase phase(watch, setup_.action + ": write");
  const auto on_progress = [&] {
    watch.feed();
    ++heartbeats_;
  };
  finish_staging(on_progress);
  setup_.job.driver().write_and_sync_alone([&](ChunkSink& writer) {
    meter_.start(watch);
    write_staged_chunks(writer, watch, on_progress);
    return std::nullopt;
  });
}

void BackgroundSave::start_publishing() {
  stage_ = publishing;
  if (setup_.mesh.rank() != 0) return;
  task_ = std::make_unique<Task>("meshckpt-commit", [this] {
    {
      Watchdog::Watch watch(setup_.mesh.watchdog());
      const Phase phase(watch, setup_.action + ": commit");
      setup_.job.driver().publish_alone(setup_.before_publish);
    }
    durable_at_ = Clock::now();
    setup_.after_publish();
  });
}

void BackgroundSave::fill_in(Vote& vote) const {
  const bool done = task_->done();
  vote.stages_done = done ? stage_ : stage_ - 1;
  vote.stage_failed = done && task_->failure();
}

bool BackgroundSave::advance(const Vote& all) {
  if (all.stages_done < stage_) return false;
  if (all.stage_failed || !needs_later_calls() || stage_ == publishing) return true;
  start_publishing();
  return false;
}

void BackgroundSave::finish() {
  Channel& channel = setup_.mesh.channel();
  await_task(channel);
  if (!needs_later_calls()) {
    if (task_->failure()) throw Error(*task_->failure());
  } else {
    if (stage_ == writing) {
      channel.agree("written", task_->failure());
      start_publishing();
      await_task(channel);
    }
    channel.agree("committed", task_->failure());
    setup_.conclude(channel, durable_at_.value_or(Clock::now()));
  }
}

// The task has a deadline of its own. This keeps those of the ranks that are already at the next barrier from running
// out while it gets on.
void BackgroundSave::await_task(Channel& channel) const {
  for (std::int64_t seen = heartbeats_; !task_->done(std::chrono::milliseconds(5));) {
    const std::int64_t before = std::exchange(seen, heartbeats_);
    const bool got_further = before != seen;
    if (got_further || stage_ == publishing || !needs_later_calls()) channel.note_progress();
  }
}

std::int64_t BackgroundSave::position() const {
  const std::string name =
      fmt::format("{} {}", setup_.job.checkpoint().directory().filename().string(), static_cast<int>(stage_));
  return static_cast<std::int64_t>(checksum(name) | 1U);
}

void BackgroundSave::let_go() noexcept {
  staged_.wait();
  const std::scoped_lock lock(callback_mutex_);
  callback_ = nullptr;
}

}  // namespace meshckpt::internal
