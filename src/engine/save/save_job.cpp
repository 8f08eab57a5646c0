#include "engine/save/save_job.hpp"

#include <array>

#include "base/hash.hpp"
#include "base/stopwatch.hpp"
#include "engine/save/fingerprint.hpp"
#include "engine/save/twin_check.hpp"
#include "exchange/nccl/nccl_links.hpp"
#include "exchange/transport/device_setup.hpp"
#include "plan/rounds.hpp"
#include "storage/write/collective_file.hpp"
#include "storage/write/commit.hpp"

namespace meshckpt::internal {

std::unique_ptr<SaveJob> SaveJob::begin(MeshContext& mesh, const std::filesystem::path& path, const StateEntries& state,
                                        const SaveOptions& options, Logger log, SaveSeries* series) {
  std::unique_ptr<SaveJob> job(new SaveJob(mesh, options));
  const Stopwatch stopwatch(job->report_.phase_seconds["plan"]);
  const Phase phase(mesh.channel().watch(), "begin");
  if (series != nullptr) job->claim_ = Claim::next_step;
  std::vector<CapturedBlob> captured = job->agree_to_save(path, state, options);
  job->plan_for(state, series);
  BlobLayout blobs = job->place_blobs(std::move(captured), options);
  if (!job->twins_fit_the_plan(options)) job->plan_for(state, series);
  job->create_checkpoint(std::move(blobs), std::move(log), series);
  job->choose_rounds();
  return job;
}

std::unique_ptr<SaveJob> SaveJob::begin(MeshContext& mesh, const std::filesystem::path& path, const Loan& loan,
                                        const SaveOptions& options, Logger log, SaveSeries& series) {
  std::unique_ptr<SaveJob> job(new SaveJob(mesh, options));
  const Stopwatch stopwatch(job->report_.phase_seconds["plan"]);
  const Phase phase(mesh.channel().watch(), "begin");
  job->claim_ = Claim::next_step;
  job->loan_ = &loan;
  (void)job->agree_to_save(path, loan.state, options);
  job->plan_for(loan.state, &series);
  BlobLayout blobs = job->place_blobs(loan.blobs, options);
  if (loan.origin) {
    blobs.metadata.time = loan.origin->time;
    blobs.metadata.ranks = loan.origin->ranks;
  }
  job->create_checkpoint(std::move(blobs), std::move(log), &series);
  job->choose_rounds();
  return job;
}

std::unique_ptr<SaveJob> SaveJob::begin(MeshContext& mesh, const std::filesystem::path& path, Outline outline,
                                        const std::map<std::string, Bytes>& values, const SaveOptions& options) {
  std::unique_ptr<SaveJob> job(new SaveJob(mesh, options));
  const Phase phase(mesh.channel().watch(), "begin");
  (void)job->agree_to_save(path, {}, options);
  job->choose_writer(false);
  job->save_ = plan_save(mesh, std::move(outline), job->settings_);
  std::vector<CapturedBlob> captured;
  captured.reserve(values.size());
  for (const auto& [name, bytes] : values) {
    StoredBlob record{name, BlobKind::value, 0, 0, std::ssize(bytes), checksum(bytes)};
    captured.push_back({std::move(record), bytes});
  }
  job->create_checkpoint(job->place_blobs(std::move(captured), options), mesh.log(), nullptr);
  job->choose_rounds();
  return job;
}

std::unique_ptr<SaveJob> SaveJob::rehearse(MeshContext& mesh, const std::filesystem::path& path,
                                           const StateEntries& state, const SaveOptions& options, SaveSeries& series) {
  std::unique_ptr<SaveJob> job(new SaveJob(mesh, options));
  mesh.channel().together("check the state", [&] {
    check_save_arguments(mesh, state, options);
    job->target_ = resolve_target(path);
  });
  job->plan_for(state, &series);
  job->rounds_ = list_rounds(job->plan().rounds);
  mesh.channel().together("take buffers to hash in", [&] {
    if (job->plan().checks_twins || job->save_->frozen_bytes > 0) const Fingerprinter unused(mesh);
  });
  return job;
}

SaveJob::SaveJob(MeshContext& mesh, const SaveOptions& options)
    : mesh_(mesh),
      settings_(PlanSettings::of(options, mesh.environment())),
      claim_(options.overwrite ? Claim::overwrite : Claim::new_name) {}

void check_save_arguments(MeshContext& mesh, const StateEntries& state, const SaveOptions& options) {
  if (state.problem) throw Error(*state.problem);
  check_save_options(options);
  locate_tensors(mesh, state, options.stream);
}

std::vector<CapturedBlob> SaveJob::agree_to_save(const std::filesystem::path& path, const StateEntries& state,
                                                 const SaveOptions& options) {
  Channel& channel = mesh_.channel();
  std::vector<CapturedBlob> captured;
  FirstFailure failure;
  failure.attempt([&] {
    check_save_arguments(mesh_, state, options);
    target_ = channel.is_root() ? checked_target(path, claim_) : resolve_target(path);
    captured = capture_blobs(state, channel);
  });
  channel.agree(
      "save", failure.error(),
      fmt::format("path {}, overwrite {}, step {}, {}", (path / "").lexically_normal().string(), options.overwrite,
                  options.step ? std::to_string(*options.step) : "none", settings_.describe()));
  return captured;
}

void SaveJob::plan_for(const StateEntries& state, SaveSeries* series) {
  choose_writer(series != nullptr && series->in_background);
  settings_.writers_talk = series == nullptr || !series->without_mpi;
  std::shared_ptr<const SavePlan>& latest = series == nullptr  ? mesh_.kept().save_plan
                                            : loan_ == nullptr ? series->plan
                                                               : series->plan_for_loans;
  save_ = plan_save(mesh_, state, settings_, latest);
  held_memory_ = CallersMemory(pieces_by_tensor(state, save_->local_tensors, plan().tensors.size()));
}

bool SaveJob::twins_fit_the_plan(const SaveOptions& options) {
  const Stopwatch stopwatch(report_.phase_seconds["compare"]);
  return check_twins(mesh_, plan(), held_memory_.pieces(), options.check_replicas);
}

void SaveJob::choose_writer(bool in_background) {
  const Writer asked = settings_.writer;
  const std::string as_asked = reason_for(
      "writer", settings_.origins.at("writer") == Origin::environment ? Origin::environment : Origin::program);
  const FileSystem seen = mesh_.rank() == 0 ? file_system_of(target_) : FileSystem();
  std::array<std::int64_t, 4> facts = {static_cast<std::int64_t>(seen.kind), seen.block_bytes,
                                       CollectiveFile::can_open(target_) ? 0 : 1, asked == Writer::collective ? 1 : 0};
  mesh_.channel().maximum(facts);
  const auto [kind, block_bytes, cannot_open, some_rank_insists] = facts;
  settings_.file_system = {static_cast<FileSystemKind>(kind), block_bytes};
  const Habits habits = settings_.habits();
  const auto choose = [&](bool collective, std::string reason) {
    settings_.collective = collective;
    report_.writer = collective ? "collective" : "direct";
    report_.writer_reason = std::move(reason);
  };
  if (!mesh_.group().mpi_comm()) return choose(false, "MPI-IO serves only a job that MPI has started");
  if (in_background) return choose(false, "MPI-IO cannot be used on a background thread");
  if (asked == Writer::direct) return choose(false, as_asked);
  if (cannot_open != 0) return choose(false, "MPI-IO cannot open a path that has a colon or is very long");
  if (some_rank_insists != 0) return choose(true, as_asked);
  if (habits.against_mpi_io.empty())
    return choose(true, fmt::format("nothing speaks against MPI-IO on {}", habits.name));
  choose(false, fmt::format("on {}, {}", habits.name, habits.against_mpi_io));
}

BlobLayout SaveJob::place_blobs(std::vector<CapturedBlob> captured, const SaveOptions& options) const {
  BlobLayout blobs = lay_out_blobs(mesh_.channel(), std::move(captured),
                                   {options, save_->plan, save_->layout.alignment, mesh_.ranks_per_lister()});
  blobs.metadata.time = began_;
  return blobs;
}

void SaveJob::create_checkpoint(BlobLayout blobs, Logger log, const SaveSeries* series) {
  Channel& channel = mesh_.channel();
  const bool may_link = series != nullptr && series->choose_frozen_copy && frozen_are_unchanged(series->frozen);
  // Not only once the disk proves full: a quota may show in no call before a write, in which MPI-IO can hang. And
  // before this save has a directory, so that of two jobs at least one is left.
  if (series == nullptr && channel.is_root()) FirstFailure().attempt([&] { clear_leftovers(target_); });
  PendingCheckpoint& checkpoint = checkpoint_.emplace(
      PendingCheckpoint::Setup{target_, claim_, settings_, *save_, std::move(blobs), report_, std::move(log)});
  checkpoint.create(channel, may_link ? series->choose_frozen_copy : nullptr);
  driver_.emplace(checkpoint, report_);
  if (may_link && checkpoint.has_linked_frozen_files()) checkpoint.writer().checksums() = series->frozen.checksums;
}

void SaveJob::choose_rounds() {
  const bool linked = checkpoint().has_linked_frozen_files();
  rounds_ = list_rounds(save_->rounds_to_take(linked));
  if (!settings_.collective && !save_->crews.empty() && save_->crews.back().files.size() > 1) {
    const std::vector<int>& members = save_->crews.back().members;
    stagger_ = std::ranges::lower_bound(members, mesh_.rank()) - members.begin();
  }
  report_.bytes = save_->total_bytes;
  report_.device_bytes = NcclLinks::device_bytes_of(mesh_);
  report_.linked_bytes = linked ? save_->frozen_bytes : 0;
  report_.settings = settings_.account(save_->layout);
  report_.settings["writer"] = {report_.writer, report_.writer_reason};
  report_.settings.insert(mesh_.settings().begin(), mesh_.settings().end());
}

bool SaveJob::frozen_are_unchanged(const FrozenParts& earlier) {
  if (save_->frozen_bytes == 0) return false;
  mesh_.channel().together("hash frozen tensors", [&] {
    frozen_fingerprint_ =
        loan_ != nullptr ? loan_->frozen_fingerprint : fingerprint_frozen(mesh_, *save_, held_memory_);
  });
  return !mesh_.channel().on_any_rank(earlier.plan != save_ || earlier.fingerprint != frozen_fingerprint_);
}

RoundList SaveJob::in_writing_order(RoundList rounds) const {
  if (stagger_) stagger_files(save_->plan, rounds, *stagger_);
  return rounds;
}

FrozenParts SaveJob::frozen_parts() {
  return {save_, frozen_fingerprint_, frozen_checksums(*save_, checkpoint().writer().checksums())};
}

void save_blocking(SaveJob& job, MeshContext& mesh, const SaveOptions& options, const SaveDriver::LastCheck& check) {
  Channel& channel = mesh.channel();
  const auto gather = [&](ChunkSink& sink) {
    ProgressMeter meter(options.progress, owned_bytes(job.rounds()), job.bytes_to_write());
    const RoundList rounds = job.in_writing_order(job.rounds());
    const Loan* const loan = job.loan();
    if (loan != nullptr && loan->filled.valid()) loan->filled.get();
    std::optional<Error> failure =
        Exchange({mesh, channel, job.plan(), job.held_memory(), rounds, job.report(), &meter}).gather(sink);
    if (failure || loan == nullptr || !loan->confirm) return failure;
    FirstFailure change;
    change.attempt(loan->confirm);
    return change.error();
  };
  job.driver().complete(channel, gather, check);
}

}  // namespace meshckpt::internal
