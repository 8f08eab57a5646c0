#include "manager/run/run_owner.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/events.hpp"
#include "storage/posix/caches.hpp"
#include "storage/posix/directory.hpp"
#include "storage/write/commit.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::string_view preemption_note = ".preempted";
/// A listing costs by the length of the run. So a longer run is listed only now and then.
constexpr std::size_t names_listed_per_save = 256;

}  // namespace

RunOwner::RunOwner(std::filesystem::path dir, Retention rules, Hooks& hooks, Logger log, Watchdog& watchdog,
                   const Heartbeat& heartbeat)
    : dir_(std::move(dir)),
      rules_(std::move(rules)),
      hooks_(hooks),
      log_(std::move(log)),
      watchdog_(watchdog),
      claim_(dir_) {
  make_directories(dir_);
  // On a full disk, old trash is what makes room for the note.
  clear_leftovers(heartbeat);
  end_lines_after_unknown_writer(dir_);
  claim_.take();
  await_current_name(writer_tokens(dir_));
  if (examine(writer_tokens(dir_))) clear(writer_tokens(dir_));
  // An earlier writer checks its claim after it has made its partial folder. So it sees this one, or loses the folder.
  clear_leftovers(heartbeat);
  remove_file(dir_ / preemption_note);
  finish_roll_back(heartbeat);
  good_ = read_good_steps(list_run(dir_), heartbeat);
  is_long_run_ = good_.size() > names_listed_per_save;
}

void RunOwner::clear(const std::filesystem::path& leftover) const {
  FirstFailure failure;
  if (!failure.attempt([&] { delete_directory(leftover); })) log_.warning(failure.error()->what());
}

void RunOwner::clear_leftovers(const Heartbeat& heartbeat) const {
  RunListing listing = list_run(dir_);
  std::vector<std::filesystem::path> leftovers;
  for (StepFolder& folder : listing.unfinished) leftovers.push_back(std::move(folder.path));
  leftovers.insert(leftovers.end(), listing.trash.begin(), listing.trash.end());
  for (const std::filesystem::path& leftover : leftovers) {
    heartbeat();
    clear(leftover);
  }
}

void RunOwner::or_warn(const std::function<void()>& work) const {
  FirstFailure failure;
  if (failure.attempt(work)) return;
  log_.warning(
      fmt::format("could not delete old steps, and tries again after the next save: {}", failure.error()->what()));
}

void RunOwner::after_commit(const Metadata& committed) {
  hooks_.announce(committed.step.value(), dir_ / step_name(committed.step.value()));
  sweep_.reset();
  std::unique_lock lock(log_mutex_);
  save_is_logged_ = false;
  lock.unlock();
  or_warn([&] {
    good_[committed.step.value()] = committed;
    for (const auto& [step, metadata] : doubted_) {
      if (examine(dir_ / step_name(step))) good_.emplace(step, metadata);
    }
    doubted_.clear();
    start_sweep();
  });
}

void RunOwner::log_saved(const LogRecord& saved) {
  const std::scoped_lock lock(log_mutex_);
  log_.log(saved);
  save_is_logged_ = true;
  for (const LogRecord& deleted : std::exchange(unlogged_deletions_, {})) log_.log(deleted);
}

void RunOwner::log_deleted(const LogRecord& deleted) {
  const std::scoped_lock lock(log_mutex_);
  save_is_logged_ ? log_.log(deleted) : unlogged_deletions_.push_back(deleted);
}

void RunOwner::sweep_spared_steps() {
  if (std::exchange(has_spared_steps_, false)) start_sweep();
}

void RunOwner::start_sweep() {
  sweep_.emplace("meshckpt-sweep", [this] { or_warn([this] { sweep(); }); });
}

LogRecord RunOwner::record_of_deleting(const StepFolder& folder) const {
  // A file's size costs a request to the storage.
  return deletion_record(folder.path, folder.step, log_.wants_info() ? bytes_in_folder(folder.path) : 0);
}

// Without a listing it misses only litter, which can wait.
Sweep RunOwner::plan_next_sweep() {
  is_long_run_ = good_.size() > names_listed_per_save;
  if (++sweeps_unlisted_ * names_listed_per_save < good_.size()) {
    if (std::optional<Sweep> sweep = plan_sweep_unlisted(dir_, good_, rules_)) return std::move(*sweep);
  }
  sweeps_unlisted_ = 0;
  return plan_sweep(list_run(dir_), good_, rules_);
}

void RunOwner::sweep() {
  Watchdog::Watch watch(watchdog_);
  const Phase phase(watch, "delete old steps");
  Sweep planned = plan_next_sweep();
  has_spared_steps_ = std::erase_if(planned.steps, [&](const StepFolder& it) { return hooks_.need(it.step); }) > 0;
  std::map<std::int64_t, LogRecord> records;
  for (const StepFolder& folder : planned.steps) {
    watch.feed();
    records[folder.step] = record_of_deleting(folder);
  }
  const Sweep deleted = apply_sweep(planned, [&] {
    watch.feed();
    check();
  });
  for (const StepFolder& folder : deleted.steps) {
    log_deleted(records.at(folder.step));
    const std::scoped_lock lock(good_mutex_);
    good_.erase(folder.step);
  }
}

std::optional<std::int64_t> RunOwner::step_kept_before(const Metadata& next) const {
  std::unique_lock lock(good_mutex_);
  GoodSteps steps = good_;
  lock.unlock();
  steps[next.step.value()] = next;
  std::set<std::int64_t> kept = steps_to_keep(steps, rules_);
  kept.erase(next.step.value());
  return kept.empty() ? std::nullopt : std::optional(*kept.rbegin());
}

Lineage RunOwner::continue_from(std::int64_t step, bool begins_line) const {
  check();
  return end_lines_at(dir_, step, begins_line);
}

// The marker is the one durable act that decides a roll-back. With it, every listing leaves the later steps out, and
// the next writer deletes what is left of them before it saves anything.
void RunOwner::roll_back(std::int64_t step, const Heartbeat& heartbeat) {
  check();
  roll_back_failed_ = true;
  write_note(roll_back_marker(dir_), step_name(step));
  finish_roll_back(heartbeat);
  roll_back_failed_ = false;
}

void RunOwner::prepare_to_save(const Heartbeat& heartbeat) {
  check();
  // No sweep comes before the next commit, and what the failed save has left may be what fills a quota.
  if (!doubted_.empty()) clear_leftovers(heartbeat);
  if (!roll_back_failed_) return;
  // Its marker would hide the new step, and have the next writer delete it.
  finish_roll_back(heartbeat);
  sync_directory(dir_);
  roll_back_failed_ = false;
}

void RunOwner::finish_roll_back(const Heartbeat& heartbeat) {
  const std::optional<std::int64_t> last = unfinished_roll_back(dir_);
  if (!last) return;
  good_.erase(good_.upper_bound(*last), good_.end());
  // Listed again afterwards, since a step's stand-in `NAME.old-ID` shows only once `NAME` has gone.
  for (RunListing listing = list_run(dir_); !listing.rolled_back.empty(); listing = list_run(dir_)) {
    std::ranges::reverse(listing.rolled_back);
    for (const StepFolder& folder : listing.rolled_back) {
      heartbeat();
      check();
      const LogRecord record = record_of_deleting(folder);
      delete_directory(folder.path);
      log_.log(record);
    }
  }
  remove_file(roll_back_marker(dir_));
  sync_directory(dir_);
}

std::filesystem::path RunOwner::set_aside(std::int64_t step) {
  check();
  std::filesystem::path aside = dir_ / fmt::format("{}.damaged-{}", step_name(step), new_id());
  for (const StepFolder& folder : list_run(dir_).committed) {
    if (folder.step == step) rename_or_fail(folder.path, aside);
  }
  sync_directory(dir_);
  good_.erase(step);
  return aside;
}

void RunOwner::note_preemption(std::int64_t step) const {
  check();
  write_note(dir_ / preemption_note, step_name(step));
}

}  // namespace meshckpt::internal
