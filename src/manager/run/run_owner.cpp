#include "manager/run/run_owner.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/errors.hpp"
#include "base/host_name.hpp"
#include "base/text.hpp"
#include "storage/posix/caches.hpp"
#include "storage/posix/file.hpp"
#include "storage/write/commit.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::string_view preemption_note = ".preempted";

/// Replaces a one-line file durably, and at one stroke. Its draft is named as trash, so a crash leaves no litter.
void write_note(const std::filesystem::path& path, const std::string& line) {
  for (int tries_left = 10;; --tries_left) {
    const std::filesystem::path draft = new_trash_path(path.parent_path());
    write_new_file(draft, line + "\n");
    const int reason = try_rename(draft, path);
    if (reason == 0) break;
    // Somebody's sweep may have taken the draft.
    if (reason != ENOENT || tries_left == 1) throw system_error(reason, "write", path);
  }
  sync_directory(path.parent_path());
}

/// Unique, and of use to a person who wonders which job that is.
std::string new_writer_id() {
  return fmt::format("{} (process {} on {})", new_id(), ::getpid(), host_name());
}

}  // namespace

RunOwner::RunOwner(std::filesystem::path dir, Retention rules, Logger log, Watchdog& watchdog,
                   const Heartbeat& heartbeat)
    : dir_(std::move(dir)), rules_(std::move(rules)), log_(std::move(log)), watchdog_(watchdog), id_(new_writer_id()) {
  make_directories(dir_);
  // On a full disk, old trash is what makes room for the note.
  clear_leftovers(heartbeat);
  write_note(writer_note(dir_), id_);
  // An earlier writer checks the note after it has made its partial folder. So it sees this note, or loses the folder.
  clear_leftovers(heartbeat);
  remove_file(dir_ / preemption_note);
  finish_roll_back(heartbeat);
  good_ = read_good_steps(list_run(dir_), heartbeat);
}

void RunOwner::clear_leftovers(const Heartbeat& heartbeat) const {
  const auto clear = [&](const std::filesystem::path& leftover) {
    heartbeat();
    FirstFailure failure;
    if (!failure.attempt([&] { delete_directory(leftover); })) log_.warning(failure.error()->what());
  };
  const RunListing listing = list_run(dir_);
  for (const StepFolder& folder : listing.unfinished) clear(folder.path);
  for (const std::filesystem::path& trash : listing.trash) clear(trash);
}

void RunOwner::check() const {
  std::optional<std::string> note = read_note(writer_note(dir_));
  if (!note) {
    // Another host may just have replaced it.
    await_current_name(writer_note(dir_));
    note = read_note(writer_note(dir_));
  }
  if (!note) {
    // Nobody else has claimed it: a cleaner of scratch space has been here, or the folder was deleted.
    make_directories(dir_);
    write_note(writer_note(dir_), id_);
  } else if (*note != id_ + "\n") {
    fail_on(dir_, ErrorCode::conflict,
            "another job has taken this run folder over: {}  (a job that only reads should set read_only)",
            printable(note->substr(0, note->find('\n'))));
  }
}

void RunOwner::sweep_after_commit(const Metadata& committed) {
  sweep_.reset();
  const auto or_warn = [this](const auto& work) {
    FirstFailure failure;
    if (failure.attempt(work)) return;
    log_.warning(
        fmt::format("could not delete old steps, and tries again after the next save: {}", failure.error()->what()));
  };
  or_warn([&] {
    good_[committed.step.value()] = committed;
    for (const auto& [step, metadata] : doubted_) {
      if (examine(dir_ / step_name(step))) good_.emplace(step, metadata);
    }
    doubted_.clear();
    sweep_.emplace("meshckpt-sweep", [this, or_warn] { or_warn([this] { sweep(); }); });
  });
}

// A listing costs by the length of the run. With no step to delete it could only find litter, which can wait.
bool RunOwner::is_worth_listing() {
  constexpr std::size_t names_listed_per_save = 256;
  const bool is_due = ++sweeps_unlisted_ * names_listed_per_save >= good_.size();
  if (!is_due && steps_to_keep(good_, rules_).size() == good_.size()) return false;
  sweeps_unlisted_ = 0;
  return true;
}

void RunOwner::sweep() {
  if (!is_worth_listing()) return;
  Watchdog::Watch watch(watchdog_);
  const Phase phase(watch, "delete old steps");
  const Sweep deleted = apply_sweep(plan_sweep(list_run(dir_), good_, rules_), [&] {
    watch.feed();
    check();
  });
  for (const StepFolder& folder : deleted.steps) {
    log_.info(fmt::format("deleted {}", folder.path.string()));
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
      delete_directory(folder.path);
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
