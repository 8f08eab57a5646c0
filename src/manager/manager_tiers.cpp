#include <algorithm>
#include <limits>

#include "manager/manager.hpp"

namespace meshckpt::internal {

std::optional<StepReport> Manager::last_local_report() const {
  return local_ ? local_->last_report() : std::nullopt;
}

std::vector<std::int64_t> Manager::local_steps() const {
  if (!local_) return {};
  return doing("list the local steps of " + options_.dir.string(), [&] { return local_->search().whole_steps(); });
}

bool Manager::has_steps() {
  wait();
  return run_.has_steps() || !local_steps().empty();
}

StartSource Manager::find_start(std::optional<std::int64_t> step) {
  mesh_.channel().agree("find the start", std::nullopt, step ? fmt::format("step {}", *step) : "the newest step");
  return mesh_.channel().from_root("look at start_from", [&] { return find_start_source(start_from_, step, log_); });
}

// The line of writers still begins from nothing: this state owes nothing to any local step of an earlier job.
void Manager::note_start(std::int64_t step) {
  if (local_) local_->stand_at(step);
  restart_clock();
}

std::vector<std::shared_future<void>> Manager::stagings() const {
  std::vector<std::shared_future<void>> futures;
  if (in_flight() != nullptr && in_flight()->staged().valid()) futures.push_back(in_flight()->staged());
  if (local_ && local_->in_flight() != nullptr) futures.push_back(local_->in_flight()->staged());
  return futures;
}

void Manager::enter_line(std::int64_t step) {
  const std::optional<std::int64_t> reached = goes_on_from_ || !local_ ? goes_on_from_ : local_->current();
  // A job that goes back without a restore gives up its later local steps all the same.
  if (step < reached) goes_on_from_ = step - 1;
  if (!goes_on_from_) return;
  end_lines_after(*goes_on_from_);
  goes_on_from_.reset();
}

void Manager::end_lines_after(std::int64_t step) {
  if (local_) local_->finish();
  const Lineage lineage = mesh_.channel().from_root("record the line of writers",
                                                    [&] { return owner_->continue_from(step, local_ != nullptr); });
  if (goes_on_from_ > step) goes_on_from_ = step;
  if (shared_step_begun_ > step) shared_step_begun_ = -1;
  if (!local_) return;
  local_->follow(lineage);
  if (local_->current() > step) local_->stand_at(step);
}

bool Manager::is_local_way_back(std::int64_t step) {
  const std::vector<std::int64_t> shared = run_.steps();
  if (!local_ || std::ranges::binary_search(shared, step) || !local_->search().next_sound(step, step)) return false;
  if (shared.empty() || shared.back() < step) return true;
  fail(
      ErrorCode::invalid_argument,
      "only the hosts have it, and no durable step is given up for such a one  (restore it, roll back to a step of the "
      "run folder, and save it with force)");
}

void Manager::drain_and_free() {
  doing("drain the local tier to " + options_.dir.string(), [&] {
    const Clock::time_point began = Clock::now();
    reload_marks();
    LocalSearch search = local_->search();
    const std::int64_t newest = std::numeric_limits<std::int64_t>::max();
    const std::unique_ptr<LocalStep> local =
        marks_.latest == newest ? nullptr : search.next_sound(marks_.latest.value_or(-1) + 1, newest);
    lost_local_step_ = search.lost_step();
    if (local) {
      Loan loan = local->lend();
      const SaveOptions save = save_options_of(
          options_, local->step(), {.metrics = loan.origin->metrics, .attributes = loan.origin->attributes});
      saver_->start(run_.path(local->step()), std::move(loan), save, began);
      last_report_ = saver_->finish();
      marks_.latest = local->step();
      wait();
    }
    // The files may be those of a job that has taken the folder over.
    const bool is_still_writer = mesh_.channel().from_root(
        "own the run folder", [&] { return FirstFailure().attempt([&] { owner_->check(); }); });
    if (is_still_writer) local_->free_up_to(marks_.latest.value_or(-1), search.lineage());
  });
}

}  // namespace meshckpt::internal
