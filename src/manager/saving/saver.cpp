#include "manager/saving/saver.hpp"

#include "base/events.hpp"
#include "base/thread.hpp"
#include "comm/slowest.hpp"

namespace meshckpt::internal {

SaveOptions save_options_of(const CheckpointerOptions& options, std::int64_t step, const StepOptions& given) {
  SaveOptions save{.step = step,
                   .metrics = given.metrics,
                   .attributes = given.attributes,
                   .progress = given.progress,
                   .stream = given.stream};
  save.writer = options.writer;
  save.check_replicas = options.check_replicas;
  save.storage = options.storage;
  return save;
}

Saver::Saver(MeshContext& mesh, const CheckpointerOptions& options, Logger log, RunOwner* owner)
    : mesh_(mesh),
      options_(options),
      log_(std::move(log)),
      owner_(owner),
      frozen_copies_(options.rewrite_frozen_every) {
  if (options.rewrite_frozen_every > 1) {
    series_.choose_frozen_copy = [this](const Metadata& next) { return choose_frozen_copy(next); };
  }
  if (!options.background) return;
  mesh.channel().together("compare thread levels",
                          [&] { series_.without_mpi = mesh.channel().on_any_rank(!mesh.group().allows_threads()); });
  if (!series_.without_mpi) background_channel_ = mesh.new_channel();
  series_.in_background = true;
}

void Saver::prepare(const std::filesystem::path& path, const State& state, bool takes_staging_memory) {
  Channel& channel = mesh_.channel();
  const Phase phase(channel.watch(), "prepare to save");
  const SaveOptions options = save_options_of(options_, 0, {});
  const std::unique_ptr<SaveJob> job = SaveJob::rehearse(mesh_, path, StateEntries::of(state), options, series_);
  if (!takes_staging_memory) return;
  RoundList gathered_in_save = job->rounds();
  if (options_.background) {
    const Staging staging(mesh_, job->plan(), job->rounds(), options_.max_staging_bytes, background_channel_ != nullptr,
                          staging_memory_);
    channel.together("touch staging memory", [&] { staging_memory_.touch(); });
    gathered_in_save = staging.gathered_in_save();
  }
  // What an exchange takes and connects stays with the mesh.
  const Exchange unused({mesh_, channel, job->plan(), job->held_memory(), gathered_in_save, job->report()});
}

void Saver::start(const std::filesystem::path& path, const State& state, const SaveOptions& options,
                  Clock::time_point began) {
  run(path, options, began, [&] {
    const State& saved = options_.borrow ? current_->state.emplace(state) : state;
    current_->job = SaveJob::begin(mesh_, path, StateEntries::of(saved), options, log_, &series_);
  });
}

void Saver::start(const std::filesystem::path& path, Loan loan, const SaveOptions& options, Clock::time_point began) {
  run(path, options, began, [&] {
    current_->job = SaveJob::begin(mesh_, path, current_->loan.emplace(std::move(loan)), options, log_, series_);
  });
}

void Saver::run(const std::filesystem::path& path, const SaveOptions& options, Clock::time_point began,
                const std::function<void()>& begin_job) {
  current_ = std::make_unique<Current>();
  current_->path = path;
  current_->began = began;
  current_->action = "save " + path.string();
  current_->report.step = options.step.value();

  Channel& channel = mesh_.channel();
  const Phase phase(channel.watch(), current_->action);
  try {
    channel.together("own the run folder", [&] {
      if (owner_ != nullptr) owner_->prepare_to_save([&] { channel.note_progress(); });
    });
    begin_job();
    const bool is_drain = current_->loan && current_->loan->origin;
    options_.background && !is_drain ? start_background(options) : run_blocking(options);
  } catch (...) {
    give_up();
  }
  current_->report.stall_seconds = Seconds(Clock::now() - current_->began).count();
  current_->started.set_value();
}

std::optional<std::filesystem::path> Saver::choose_frozen_copy(const Metadata& next) {
  current_->frozen_are_unchanged = true;
  current_->link_step = frozen_copies_.step_to_link(owner_->step_kept_before(next));
  if (!current_->link_step) return std::nullopt;
  return options_.dir / step_name(*current_->link_step);
}

void Saver::run_blocking(const SaveOptions& options) {
  save_blocking(*current_->job, mesh_, options, [this] { owner_->check(); });
  const Phase untimed(mesh_.channel().watch(), "");  // the sweep before has a deadline of its own
  if (owner_ != nullptr) owner_->after_commit(current_->job->checkpoint().metadata());
}

void Saver::start_background(const SaveOptions& options) {
  SaveJob& job = *current_->job;
  current_->background = std::make_unique<BackgroundSave>(
      BackgroundSave::Setup{
          .mesh = mesh_,
          .job = job,
          .staging_memory = staging_memory_,
          .max_staging_bytes = options_.max_staging_bytes,
          .borrow = options_.borrow || current_->loan.has_value(),
          .channel = background_channel_.get(),
          .action = current_->action,
          .before_publish = [this] { owner_->check(); },
          .after_publish = [this, &job] { owner_->after_commit(job.checkpoint().metadata()); },
          .conclude = [this, &save = *current_](Channel& channel,
                                                Clock::time_point durable_at) { conclude(save, channel, durable_at); }},
      options);
  current_->report.staged_bytes = current_->background->staged_bytes();
}

void Saver::conclude(Current& save, Channel& channel, Clock::time_point durable_at) const {
  if (on_own_thread()) save.has_started.wait();
  StepReport& report = save.report;
  static_cast<SaveReport&>(report) = save.job->report();
  report.seconds = std::max(report.stall_seconds, Seconds(durable_at - save.began).count());
  std::map<std::string, double> times = report.phase_seconds;
  times["stall"] = report.stall_seconds;
  report.slowest = find_slowest(channel, times);
  if (owner_ == nullptr) return;
  const double stall = report.slowest.at("stall").seconds;
  owner_->log_saved(transfer_record("saved", {save.path, report.step, save.job->bytes_to_write(),
                                              std::max(report.seconds, stall), stall, report.writer}));
}

StepReport Saver::finish() {
  try {
    background() != nullptr ? background()->finish() : conclude(*current_, mesh_.channel(), current_->began);
  } catch (...) {
    give_up();
  }
  StepReport report = current_->report;
  series_.frozen = current_->job->frozen_parts();
  if (!current_->frozen_are_unchanged) frozen_copies_.clear();
  frozen_copies_.record(report.step, current_->link_step, report.linked_bytes > 0);
  current_.reset();
  return report;
}

void Saver::give_up() {
  const std::unique_ptr<Current> failed = std::move(current_);
  const Error error = current_error();
  // The failed step may have stayed, with a copy that is not on record.
  if (error.code() == ErrorCode::io) forget_frozen();
  doing(failed->action, [&] {
    mesh_.channel().together("discard", [&] {
      // Its account of a failure is for a save that has no owner to ask.
      if (failed->job) FirstFailure().attempt([&] { failed->job->checkpoint().discard(error); });
      const bool storage_failed = error.code() == ErrorCode::io || error.code() == ErrorCode::no_space;
      if (failed->job && owner_ != nullptr && storage_failed) owner_->doubt(failed->job->checkpoint().metadata());
      // A later writer deletes this one's files under it, which can look like any failure.
      FirstFailure ownership;
      if (owner_ != nullptr) ownership.attempt([this] { owner_->check(); });
      if (ownership.error() && ownership.error()->code() == ErrorCode::conflict) throw Error(*ownership.error());
    });
  });
  throw with_action(error, failed->action);
}

}  // namespace meshckpt::internal
