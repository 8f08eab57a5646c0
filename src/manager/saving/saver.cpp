#include "manager/saving/saver.hpp"

namespace meshckpt::internal {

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
  std::uint8_t lacks_threads = mpi_allows_threads() ? 0 : 1;
  mesh.channel().together("compare thread levels", [&] { mesh.channel().any({&lacks_threads, 1}); });
  if (lacks_threads == 0) background_channel_ = mesh.new_channel();
  series_.in_background = true;
  series_.without_mpi = lacks_threads != 0;
}

void Saver::start(const std::filesystem::path& path, const State& state, SaveOptions options) {
  options.writer = options_.writer;
  options.check_replicas = options_.check_replicas;
  options.storage = options_.storage;
  current_ = std::make_unique<Current>();
  current_->action = "save " + path.string();
  current_->report.step = options.step.value();

  Channel& channel = mesh_.channel();
  const Phase phase(channel.watch(), current_->action);
  try {
    channel.together("own the run folder", [&] {
      if (options_.borrow) current_->state = state;
      if (owner_ != nullptr) owner_->prepare_to_save([&] { channel.note_progress(); });
    });
    current_->job = SaveJob::begin(mesh_, path, StateEntries::of(options_.borrow ? *current_->state : state), options,
                                   log_, &series_);
    options_.background ? start_background(options) : run_blocking(options);
  } catch (...) {
    give_up();
  }
  current_->report.stall_seconds = Seconds(Clock::now() - current_->began).count();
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
  if (owner_ != nullptr) owner_->sweep_after_commit(current_->job->checkpoint().metadata());
}

void Saver::start_background(const SaveOptions& options) {
  SaveJob& job = *current_->job;
  current_->background = std::make_unique<BackgroundSave>(
      BackgroundSave::Setup{.mesh = mesh_,
                            .job = job,
                            .staging_memory = staging_memory_,
                            .max_staging_bytes = options_.max_staging_bytes,
                            .borrow = options_.borrow,
                            .channel = background_channel_.get(),
                            .action = current_->action,
                            .before_publish = [this] { owner_->check(); },
                            .after_publish = [this, &job] { owner_->sweep_after_commit(job.checkpoint().metadata()); }},
      options);
  current_->report.staged_bytes = current_->background->staged_bytes();
}

StepReport Saver::finish() {
  StepReport report = current_->report;
  double seconds = report.stall_seconds;
  try {
    if (background() != nullptr) seconds = std::max(seconds, Seconds(background()->finish() - current_->began).count());
  } catch (...) {
    give_up();
  }
  static_cast<SaveReport&>(report) = current_->job->report();
  report.seconds = seconds;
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
