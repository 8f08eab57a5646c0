#include "engine/save_job.hpp"

#include "base/stopwatch.hpp"
#include "engine/twin_check.hpp"
#include "exchange/device_setup.hpp"
#include "plan/steps.hpp"
#include "storage/collective_writer.hpp"
#include "storage/commit.hpp"
#include "storage/format.hpp"
#include "storage/skeleton.hpp"

namespace meshckpt::internal {
namespace {

/// Runs collective `work`. If it fails, no rank goes on before the unfinished directory is gone.
template <class Work>
void discard_on_failure(SaveJob& job, Channel& channel, Work work) {
  try {
    work();
  } catch (const Error& error) {
    channel.together("discard", [&] { job.discard_after(error); });
    throw;
  }
}

/// Runs `work` once more if the disk is full, since saves to `target` that died may be what fills it.
template <class Work>
void with_room(const std::filesystem::path& target, const std::filesystem::path& partial, Work work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_space) throw;
    FirstFailure().attempt([&] { clear_leftovers(target, partial); });
    work();
  }
}

}  // namespace

SaveJob::SaveJob(MeshContext& mesh, const std::filesystem::path& path, const StateEntries& state,
                 const SaveOptions& options, Logger log, const FrozenParts* earlier)
    : log_(std::move(log)), is_root_(mesh.rank() == 0), overwrite_(options.overwrite) {
  const Stopwatch stopwatch(report_.phase_seconds["plan"]);
  const auto began = std::chrono::system_clock::now();
  Channel& channel = mesh.channel();
  const Phase phase(channel.watch(), "begin");
  PlanSettings settings{options.storage, options.writer != Writer::direct, options.check_replicas};
  std::vector<CapturedBlob> captured;
  FirstFailure failure;
  failure.attempt([&] {
    if (state.problem) throw Error(*state.problem);
    check_save_options(options);
    locate_tensors(mesh, state);
    target_ = resolve_target(path);
    if (is_root_) check_target(target_, overwrite_);
    captured = capture_blobs(state, channel);
  });
  channel.agree("save", failure.error(),
                fmt::format("path {}, overwrite {}, step {}, {}", (path / "").lexically_normal().string(), overwrite_,
                            options.step ? std::to_string(*options.step) : "none", settings.describe()));
  if (settings.collective) {
    std::uint8_t cannot_open = CollectiveWriter::can_open(target_) ? 0 : 1;
    channel.any({&cannot_open, 1});
    settings.collective = cannot_open == 0;
  }

  save_ = plan_save(mesh, state, settings);
  binding_ = PieceBinding(save_->pieces_of(state));
  blobs_ = lay_out_blobs(channel, std::move(captured), options, save_->plan, save_->page_bytes);
  blobs_.manifest.metadata.time = began;
  check_twins(mesh, save_->plan, binding_.pieces(), options.stream, options.check_replicas);
  const bool may_link = earlier != nullptr && frozen_are_unchanged(mesh, *earlier, options.stream);
  create_directory(channel, may_link ? earlier : nullptr);

  const std::span<const Step> steps = save_->plan.steps;
  steps_ = list_steps(linked_ ? steps.first(save_->unfrozen_steps) : steps);
  if (!settings.collective && options.storage.part_files > 1 && !steps.empty()) {
    const std::vector<int> writers = save_->writers_of(save_->plan.units[steps.back().unit]).ranks();
    stagger_ = std::ranges::lower_bound(writers, mesh.rank()) - writers.begin();
  }
  writer_.emplace(*save_, partial_, report_,
                  settings.collective
                      ? std::make_unique<CollectiveWriter>(*save_, partial_, channel.comm(), options.storage.mpi_hints)
                      : nullptr);
  if (may_link && linked_) writer_->checksums() = earlier->checksums;
  report_.bytes = save_->total_bytes;
  report_.linked_bytes = linked_ ? save_->frozen_bytes : 0;
  report_.writer = settings.collective ? "collective" : "direct";
}

bool SaveJob::frozen_are_unchanged(MeshContext& mesh, const FrozenParts& earlier, void* stream) {
  if (save_->frozen_bytes == 0) return false;
  mesh.channel().together("hash frozen tensors",
                          [&] { frozen_fingerprint_ = fingerprint_frozen(mesh, *save_, binding_, stream); });
  std::uint8_t has_changed = earlier.plan == save_ && earlier.fingerprint == frozen_fingerprint_ ? 0 : 1;
  mesh.channel().any({&has_changed, 1});
  return has_changed == 0;
}

void SaveJob::create_directory(Channel& channel, const FrozenParts* link_from) {
  const auto [id, linked] = channel.from_root("create the files", [&] {
    for (std::size_t file = 1; file < save_->skeleton.size(); ++file) {
      blobs_.manifest.part_bytes.push_back(save_->skeleton[file].bytes());
    }
    main_file_ = complete_main_file(save_->skeleton.front(), blobs_.manifest, save_->blobs_offset, blobs_.total_bytes);
    const std::string new_one = new_id();
    make_directories(target_.parent_path());
    partial_ = partial_path(target_, new_one);
    try {
      with_room(target_, partial_, [&] { make_directory(partial_); });
      linked_ = link_from != nullptr && link_frozen_files(*save_, link_from->directory, partial_);
      for (std::size_t file = 0; file < save_->skeleton.size(); ++file) {
        if (!is_linked(file)) File::create(partial_ / format::file_name(file)).close();
      }
    } catch (...) {
      discard_after(current_error());
      throw;
    }
    return std::pair(new_one, linked_);
  });
  partial_ = partial_path(target_, id);
  linked_ = linked;
}

StepList SaveJob::in_writing_order(StepList steps) const {
  if (stagger_) stagger_files(save_->plan, steps, *stagger_);
  return steps;
}

void SaveJob::fill_in_files() {
  const Stopwatch stopwatch(report_.phase_seconds["create"]);
  for (std::size_t number = 0; number < save_->skeleton.size(); ++number) {
    if (is_linked(number)) continue;
    const FileImage& image = number == 0 ? main_file_ : save_->skeleton[number];
    File file = File::open_to_write(partial_ / format::file_name(number));
    with_room(target_, partial_, [&] { file.reserve(image.bytes()); });
    image.write_to(file);
    file.sync();
    file.close();
  }
}

void SaveJob::finish_writing() {
  writer_->write_at(save_->blobs_offset + blobs_.own_offset, blobs_.own_bytes);
  writer_->finish();
}

void SaveJob::publish() {
  if (is_root_) internal::publish(partial_, target_, overwrite_, log_);
}

void SaveJob::discard() noexcept {
  if (writer_) writer_->abandon();
  try {
    if (is_root_ && examine(partial_)) delete_directory(partial_);
  } catch (...) {
    log_.warning(fmt::format("an unfinished save is left behind: {}", current_error().what()));
  }
}

void SaveJob::discard_after(const Error& failure) {
  const bool was_deleted = is_root_ && failure.code() == ErrorCode::not_found && !examine(partial_);
  discard();
  if (was_deleted) throw another_job_saves_to(target_);
}

FrozenParts SaveJob::frozen_parts() {
  return {save_, target_, frozen_fingerprint_, frozen_checksums(*save_, writer_->checksums())};
}

void write_blocking(SaveJob& job, MeshContext& mesh, const SaveOptions& options) {
  Channel& channel = mesh.channel();
  discard_on_failure(job, channel, [&] {
    // Whatever can fail on one rank does so here, before MPI-IO's collective calls could hang on it.
    channel.together("reserve space", [&] { job.fill_in_files(); });
    channel.together("open the files", [&] {
      for (const Step* step : job.steps()) job.writer().open(*step);
    });
    ProgressMeter meter(options.progress, owned_bytes(job.steps()));
    const StepList steps = job.in_writing_order(job.steps());
    Exchange exchange({mesh, channel, job.plan(), job.binding(), steps, options.stream, job.report(), &meter});
    const std::optional<Error> failure = exchange.gather(job.writer());
    channel.together("written", [&] {
      if (failure) throw Error(*failure);
      job.finish_writing();
    });
  });
}

void commit_blocking(SaveJob& job, Channel& channel, const std::function<void()>& check) {
  const Stopwatch stopwatch(job.report().phase_seconds["commit"]);
  discard_on_failure(job, channel, [&] {
    channel.together("committed", [&] {
      if (check && channel.is_root()) check();
      job.publish();
    });
  });
}

}  // namespace meshckpt::internal
