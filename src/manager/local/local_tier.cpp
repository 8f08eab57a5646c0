#include "manager/local/local_tier.hpp"

#include <bit>

#include "base/events.hpp"
#include "engine/save/save_job.hpp"
#include "engine/save/twin_check.hpp"
#include "manager/local/on_this_host.hpp"
#include "manager/saving/saver.hpp"
#include "plan/copies.hpp"

namespace meshckpt::internal {
namespace {

/// Collective. By rank, the lowest on its host that sees the same folder. Ranks in containers may each have their own.
std::vector<int> find_folders(MeshContext& mesh, const std::filesystem::path& dir) {
  const std::vector<int>& nodes = mesh.nodes();
  const Phase phase(mesh.channel().watch(), "compare the local folders");
  const std::vector<std::int64_t> identities =
      mesh.channel().all_gather(std::bit_cast<std::int64_t>(identity_of_folder(dir)));
  std::map<std::pair<int, std::int64_t>, int> lowest;
  std::vector<int> folders;
  folders.reserve(nodes.size());
  for (int rank = 0; rank < std::ssize(nodes); ++rank) {
    folders.push_back(lowest.try_emplace({nodes[rank], identities[rank]}, rank).first->second);
  }
  return folders;
}

std::filesystem::path local_step_path(const std::filesystem::path& dir, std::int64_t step) {
  return dir / (step_name(step) + ".local");
}

}  // namespace

LocalTier::LocalTier(MeshContext& mesh, const CheckpointerOptions& options, Logger log, bool has_threads)
    : mesh_(mesh),
      options_(options),
      policy_(PolicyRules::of(options.local.save_policy)),
      log_(std::move(log)),
      background_channel_(has_threads ? mesh.new_channel() : nullptr),
      folders_(find_folders(mesh, options.local.dir)) {
  if (options.read_only) return;
  const auto [run, job] = mesh.channel().from_root("identify the run", [&] {
    identify_run(options.dir);
    return std::pair(read_lineage(options.dir).run, new_id());
  });

  slots_.emplace(HostFolder(options.local.dir, run), job, mesh.rank(), folders_[mesh.rank()] == mesh.rank(),
                 options.local.keep_last_n);
}

void LocalTier::warn_of_hosts() {
  const int hosts = HostRing(mesh_.nodes()).hosts();
  if (mesh_.rank() != 0) return;
  if (hosts < options_.local.copies) {
    log_.warning(fmt::format("local steps get {} of {} copies, since the job has no more hosts; the first is {}", hosts,
                             options_.local.copies, host_name()));
  }
  if (!is_on_local_storage(options_.local.dir)) {
    log_.warning(fmt::format("the local tier's folder {} is not in the memory or on a disk of host {}",
                             options_.local.dir.string(), host_name()));
  }
}

void LocalTier::fill_in(Vote& mine) const {
  mine.local_clock_due = policy_.saves_by_clock(Clock::now() - clock_started_);
  mine.local_is_busy = save_ && !save_->done();
}

// A save starts only once all votes are counted, so no vote from before it can end it.
void LocalTier::note(const Vote& all) {
  clock_due_ = clock_due_ || all.local_clock_due;
  if (!all.local_is_busy) finish();
}

bool LocalTier::is_due(std::int64_t step, bool is_wanted) const {
  return current_ != step && (clock_due_ || is_wanted || policy_.saves_by_step(step));
}

void LocalTier::follow(const Lineage& lineage) {
  // A folder that cannot be tidied cannot be saved in either, and the save says so.
  FirstFailure().attempt([&] { slots_->follow(lineage); });
}

void LocalTier::plan_for(const StateEntries& state, const SaveOptions& options) {
  if (!std::exchange(has_planned_, true)) warn_of_hosts();
  plan_local_save(mesh_, state, PlanSettings::of(options, mesh_.environment()), options_.local.copies, plan_);
}

void LocalTier::prepare(const State& state) {
  Channel& channel = mesh_.channel();
  const Phase phase(channel.watch(), "prepare to save on the hosts");
  const StateEntries& entries = StateEntries::of(state);
  const SaveOptions options = save_options_of(options_, 0, {});
  channel.together("check the state", [&] { check_save_arguments(mesh_, entries, options); });
  plan_for(entries, options);
  channel.together("take the slots", [&] {
    FirstFailure().attempt([&] { slots_->prepare(plan_->slot_bytes, RankDevice::of(mesh_)); });
    if (plan_->has_scratch_in_slot()) return;
    RankDevice::of(mesh_).fit(scratch_memory_, plan_->scratch_bytes);
    scratch_memory_.touch();
  });
}

std::optional<Loan> LocalTier::start(const State& state, const SaveOptions& options, Clock::time_point began,
                                     SharedMarks shared, bool lends) {
  Channel& channel = mesh_.channel();
  const std::int64_t step = options.step.value();
  const Phase phase(channel.watch(), fmt::format("save step {} on the hosts", step));
  const auto borrowed = options_.borrow && background_channel_ ? std::make_shared<const State>(state) : nullptr;
  const StateEntries& entries = StateEntries::of(borrowed ? *borrowed : state);
  std::vector<CapturedBlob> blobs;
  channel.together("check the state", [&] {
    check_save_arguments(mesh_, entries, options);
    blobs = capture_blobs(entries, channel);
  });
  plan_for(entries, options);
  PiecesByTensor pieces = pieces_by_tensor(entries, plan_->local_tensors, plan_->catalog.size());
  if (!check_twins(mesh_, plan_->plan, pieces, options.check_replicas)) plan_for(entries, options);

  auto save = std::make_unique<LocalSave>(LocalSave::Setup{
      mesh_, background_channel_.get(), *slots_, scratch_memory_, plan_, borrowed, std::move(pieces), std::move(blobs),
      SaveOptions{.step = step, .metrics = options.metrics, .attributes = options.attributes}, shared, began,
      [this](const StepReport& report) { log_saved(report); },
      [this, step](const Error& failure) { warn_of_drop(step, failure); }});
  std::optional<Loan> loan = lends ? save->lend(options_.rewrite_frozen_every > 1) : std::nullopt;
  save_ = std::move(save);
  save_->start();
  if (!background_channel_) finish();
  stand_at(step);
  return loan;
}

void LocalTier::finish() {
  // Its thread has a deadline of its own.
  while (save_ && !save_->done(std::chrono::milliseconds(5))) mesh_.channel().note_progress();
  join();
}

void LocalTier::join() {
  if (!save_) return;
  if (std::optional<StepReport> report = save_->outcome()) last_report_ = std::move(report);
  save_.reset();
}

void LocalTier::release() {
  join();
  slots_.reset();
  plan_.reset();
  scratch_memory_ = {};
  background_channel_.reset();
}

void LocalTier::log_saved(const StepReport& report) {
  dropped_in_a_row_ = 0;
  if (mesh_.rank() != 0) return;
  const double stall = report.slowest.at("stall").seconds;
  log_.log(transfer_record("saved", {local_step_path(options_.dir, report.step),
                                     report.step,
                                     report.bytes,
                                     std::max(report.seconds, stall),
                                     stall,
                                     {},
                                     local_tier}));
}

// A job that saves at every step would otherwise fill its log.
void LocalTier::warn_of_drop(std::int64_t step, const Error& failure) {
  if (!std::has_single_bit(++dropped_in_a_row_) || mesh_.rank() != 0) return;
  const std::string count = dropped_in_a_row_ > 1 ? fmt::format(", which makes {} in a row", dropped_in_a_row_) : "";
  log_.warning(fmt::format("local step {} is dropped{}: {}", step, count, failure.what()));
}

LocalSearch LocalTier::search() const {
  return LocalSearch({mesh_.channel(), options_.dir, options_.local.dir, folders_, log_});
}

FindLocalStep LocalTier::finder() const {
  return [this, found = std::make_shared<LocalSearch>(search())](std::int64_t least,
                                                                 std::int64_t most) -> std::optional<OfferedStep> {
    const std::shared_ptr<LocalStep> local = found->next_sound(least, most);
    if (!local) return std::nullopt;
    return OfferedStep{.step = local->step(),
                       .path = local_step_path(options_.dir, local->step()),
                       .listing = local->listing(),
                       .shared_step_begun = local->verdict().shared.begun,
                       .shared_step_is_damaged = local->verdict().shared_step_is_damaged,
                       .has_failed_a_read = [local] { return local->has_failed_a_read(); }};
  };
}

void LocalTier::stand_at(std::int64_t step) {
  current_ = step;
  clock_started_ = Clock::now();
  clock_due_ = false;
}

void LocalTier::free_up_to(std::int64_t durable, const Lineage& lineage) {
  try {
    mesh_.channel().together("free the local tier", [&] {
      on_this_host([&] { slots_->free_up_to(durable, lineage, RankDevice::of(mesh_)); });
    });
  } catch (const Error& error) {
    if (mesh_.rank() != 0 || error.code() == ErrorCode::not_found) return;
    log_.warning(fmt::format("local data may be left behind: {}", error.what()));
  }
}

}  // namespace meshckpt::internal
