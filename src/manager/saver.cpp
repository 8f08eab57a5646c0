#include "manager/saver.hpp"

namespace meshckpt::internal {

Saver::Saver(MeshContext& mesh, const CheckpointerOptions& options, Logger log, RunOwner* owner)
    : mesh_(mesh), options_(options), log_(std::move(log)), owner_(owner) {
  if (!options.background) return;
  std::uint8_t lacks_threads = mpi_allows_threads() ? 0 : 1;
  mesh.channel().together("compare thread levels", [&] { mesh.channel().any({&lacks_threads, 1}); });
  if (lacks_threads == 0) background_channel_ = mesh.new_channel();
}

void Saver::start(const std::filesystem::path& path, const State& state, SaveOptions options) {
  options.writer = options_.background ? Writer::direct : options_.writer;
  options.check_replicas = options_.check_replicas;
  options.storage = options_.storage;
  current_ = std::make_unique<Current>();
  current_->action = "save " + path.string();
  current_->report.step = options.step.value();
  if (saves_sharing_frozen_ >= options_.rewrite_frozen_every) forget_frozen();

  Channel& channel = mesh_.channel();
  const Phase phase(channel.watch(), current_->action);
  try {
    channel.together("own the run folder", [&] {
      if (options_.borrow) current_->state = state;
      if (owner_ != nullptr) owner_->prepare_to_save([&] { channel.note_progress(); });
    });
    current_->job.emplace(mesh_, path, StateEntries::of(options_.borrow ? *current_->state : state), options, log_,
                          options_.rewrite_frozen_every > 1 ? &frozen_ : nullptr);
    options_.background ? start_background(options) : save_blocking(options);
  } catch (...) {
    give_up();
  }
  current_->report.stall_seconds = Seconds(Clock::now() - current_->began).count();
}

void Saver::save_blocking(const SaveOptions& options) {
  write_blocking(*current_->job, mesh_, options);
  commit_blocking(*current_->job, mesh_.channel(), [this] { owner_->check(); });
  const Phase untimed(mesh_.channel().watch(), "");  // the sweep before has a deadline of its own
  if (owner_ != nullptr) owner_->sweep_after_commit(current_->job->metadata());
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
                            .after_publish = [this, &job] { owner_->sweep_after_commit(job.metadata()); }},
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
  frozen_ = current_->job->frozen_parts();
  saves_sharing_frozen_ = report.linked_bytes > 0 ? saves_sharing_frozen_ + 1 : 1;
  current_.reset();
  return report;
}

void Saver::give_up() {
  const std::unique_ptr<Current> failed = std::move(current_);
  const Error error = current_error();
  doing(failed->action, [&] {
    mesh_.channel().together("discard", [&] {
      if (failed->job) failed->job->discard();
      const bool storage_failed = error.code() == ErrorCode::io || error.code() == ErrorCode::no_space;
      if (failed->job && owner_ != nullptr && storage_failed) owner_->doubt(failed->job->metadata());
      // A later writer deletes this one's files under it, which can look like any failure.
      FirstFailure ownership;
      if (owner_ != nullptr) ownership.attempt([this] { owner_->check(); });
      if (ownership.error() && ownership.error()->code() == ErrorCode::conflict) throw Error(*ownership.error());
    });
  });
  throw with_action(error, failed->action);
}

}  // namespace meshckpt::internal
