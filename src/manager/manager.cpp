#include "manager/manager.hpp"

#include <algorithm>

#include "engine/verify/verify.hpp"

namespace meshckpt::internal {

bool Manager::save(std::int64_t step, const StateProvider& provider, const StepOptions& options) {
  require_writer("save");
  const bool is_new = marks_.current != step;
  Vote mine{.call = options.force ? Vote::Call::forced_save : Vote::Call::save, .step = step};
  const std::optional<Error> policy_failure = is_new ? ask_policy(mine, options.metrics) : std::nullopt;
  vote(mine);

  const auto is_due = [&] {
    return preempting_ || clock_due_ || owes_shared_step_ || options.force || policy_.saves_by_step(step);
  };
  const bool may_save_locally = local_ && local_->is_due(step, local_->policy().needs_ballot());
  const bool may_act =
      is_new ? is_due() || policy_.needs_ballot() || may_save_locally || !is_in_order(step) : preempting_;
  if (!may_act && options_.agreement_lag > 0) return false;

  const Vote all = count_votes(0);
  Channel& channel = mesh_.channel();
  if (all.policy_failed) doing("decide whether to save", [&] { channel.agree("save_when", policy_failure); });
  if (is_new && !is_in_order(step)) require_in_order(step);
  Metrics watched;
  if (all.has_metric) {
    watched = channel.merge_all("share the metrics", options.metrics,
                                [](Metrics& lower, Metrics higher) { lower.merge(higher); });
  }
  const Tiers tiers{.shared = is_new && (is_due() || all.wants_save || marks_.best.improved_by(watched)),
                    .local = is_new && local_ && local_->is_due(step, all.wants_local_save)};
  if (tiers.shared || tiers.local) start_save(step, provider, options, watched, tiers);
  if (preempting_) answer_preemption(step);
  return tiers.shared;
}

void Manager::prepare(const StateProvider& provider) {
  require_writer("prepare");
  wait();
  doing("prepare to save in " + options_.dir.string(), [&] {
    mesh_.channel().agree("prepare");
    const State& state = callers_state(mesh_, provider);
    if (local_) local_->prepare(state);
    // Beside a local tier, most shared saves read its slots, and need no staging memory.
    saver_->prepare(run_.path(marks_.latest.value_or(0)), state, local_ == nullptr);
  });
}

bool Manager::poll() {
  require_open();
  vote({.call = Vote::Call::poll});
  if (options_.agreement_lag == 0) count_votes(0);
  return in_flight() == nullptr && (!local_ || local_->in_flight() == nullptr);
}

void Manager::wait() {
  require_open();
  vote({.call = Vote::Call::wait});
  count_votes(0);
  if (local_) local_->finish();
  if (in_flight() != nullptr) finish_save();
  Channel& channel = mesh_.channel();
  await_aftermath(channel.watch(),
                  [&](bool progressed) { progressed ? channel.note_progress() : channel.pass_on_progress(); });
  channel.agree("run the hooks and apply retention");
}

void Manager::await_aftermath(Watchdog::Watch& watch, const Hooks::Pulse& pulse) {
  if (!owner_) return;
  {
    const Phase phase(watch, "wait for on_durable");
    hooks_->wait(pulse);
  }
  // A sweep has a deadline of its own.
  const auto await_sweep = [&] {
    while (!owner_->idle(std::chrono::milliseconds(5))) pulse(true);
  };
  await_sweep();
  owner_->sweep_spared_steps();
  await_sweep();
}

void Manager::vote(Vote mine) {
  count_votes(std::max(options_.agreement_lag - 1, 0));
  mine.preempted = preemption_.pending();
  mine.clock_due = policy_.saves_by_clock(Clock::now() - clock_started_);
  if (in_flight() != nullptr) in_flight()->fill_in(mine);
  if (local_) local_->fill_in(mine);
  votes_->cast(mine);
}

Vote Manager::count_votes(std::size_t left_open) {
  Vote last;
  while (votes_->open() > left_open) {
    out_of_step_ = true;
    last = votes_->count();
    out_of_step_ = false;
    preempting_ = preempting_ || last.preempted;
    clock_due_ = clock_due_ || last.clock_due;
    if (local_) local_->note(last);
  }
  if (in_flight() != nullptr && in_flight()->advance(last)) finish_save();
  return last;
}

std::optional<Error> Manager::ask_policy(Vote& mine, const Metrics& metrics) {
  mine.has_metric =
      std::ranges::any_of(policy_.metrics, [&](const auto& rule) { return metrics.contains(rule.first); });
  FirstFailure failure;
  const auto ask = [&](const PolicyRules& policy, bool& is_wanted) {
    for (const auto& wanted : policy.functions) {
      failure.attempt([&] {
        run_callback(mesh_.channel().watch(), "the function of save_when",
                     [&] { is_wanted = wanted(mine.step, metrics) || is_wanted; });
      });
    }
  };
  ask(policy_, mine.wants_save);
  if (local_) ask(local_->policy(), mine.wants_local_save);
  mine.policy_failed = failure.error().has_value();
  return failure.error();
}

bool Manager::is_in_order(std::int64_t step) const {
  return step > marks_.latest.value_or(-1);
}

void Manager::require_in_order(std::int64_t step) {
  const std::string action = fmt::format("save step {} in {}", step, options_.dir.string());
  if (step < 0) throw Error(ErrorCode::invalid_argument, "a step cannot be negative", {}, -1, action);
  // The steps in the way may have been removed by hand.
  wait();
  reload_marks();
  if (is_in_order(step)) return;
  const std::string advice =
      marks_.current && *marks_.current < step
          ? fmt::format("to give up the later steps and go on from step {0}, call roll_back({0})", *marks_.current)
          : "restore it to resume, or call roll_back with an earlier step to give up those after it";
  throw Error(ErrorCode::already_exists, fmt::format("the run is already at step {}  ({})", *marks_.latest, advice), {},
              -1, action);
}

void Manager::start_save(std::int64_t step, const StateProvider& provider, const StepOptions& options,
                         const Metrics& watched, Tiers tiers) {
  // A local step does not wait for the shared one before.
  if (tiers.local) local_->finish();
  if (!tiers.local && in_flight() != nullptr) finish_save();
  Clock::time_point began = Clock::now();
  const std::filesystem::path path = run_.path(step);
  const std::string action = tiers.shared ? "save " + path.string() : fmt::format("save step {} on the hosts", step);
  const State& state = *doing(action, [&] { return &callers_state(mesh_, provider); });
  SaveOptions save = save_options_of(options_, step, options);
  marks_.best.carry(watched, save.attributes);
  std::optional<Loan> loan = doing(action, [&]() -> std::optional<Loan> {
    enter_line(step);
    if (tiers.shared) shared_step_begun_ = step;
    if (!tiers.local) return std::nullopt;
    const std::optional<std::int64_t> durable = (in_flight() != nullptr ? marks_before_save_ : marks_).latest;
    return local_->start(state, save, began, {durable.value_or(-1), shared_step_begun_}, tiers.shared);
  });
  if (!tiers.shared) return;
  const Clock::time_point began_to_wait = Clock::now();
  if (in_flight() != nullptr) finish_save();
  began += Clock::now() - began_to_wait;
  loan ? saver_->start(path, std::move(*loan), save, began) : saver_->start(path, state, save, began);

  marks_before_save_ = marks_;
  marks_.latest = marks_.current = step;
  marks_.best.record(watched);
  owes_shared_step_ = false;
  restart_clock();
  if (in_flight() == nullptr) finish_save();
}

void Manager::finish_save() {
  try {
    last_report_ = saver_->finish();
  } catch (...) {
    marks_ = marks_before_save_;
    clock_due_ = policy_.seconds.has_value();
    throw;
  }
}

void Manager::answer_preemption(std::int64_t step) {
  if (in_flight() != nullptr) finish_save();
  mesh_.channel().together("preempted", [&] {
    // The step is safe, so this does not fail the call.
    FirstFailure failure;
    if (owner_ && !failure.attempt([&] { owner_->note_preemption(step); })) log_.warning(failure.error()->what());
  });
  preemption_.answer();
  preempting_ = false;
  preempted_ = true;
}

std::optional<std::int64_t> Manager::restore(const MakeStateFor& make_state, const RestoreOptions& options) {
  wait();
  // The restore may find their file damaged.
  if (saver_) saver_->forget_frozen();
  return doing("restore " + options_.dir.string(), [&] {
    mesh_.channel().agree("restore a step", std::nullopt,
                          options.step ? fmt::format("step {}", *options.step) : "the latest step");
    const FindLocalStep find_local = local_ ? local_->finder() : nullptr;
    if (options.step) return adopt(run_.restore_named(*options.step, make_state, options, find_local));
    return adopt(run_.restore_latest(make_state, options, find_local));
  });
}

std::optional<std::int64_t> Manager::restore_next(const MakeStateFor& make_state, Seconds timeout,
                                                  const RestoreOptions& options) {
  wait();
  return doing("restore the next step of " + options_.dir.string(), [&] {
    mesh_.channel().together("restore the next step", [&] {
      if (options.step) fail(ErrorCode::invalid_argument, "restore_next chooses the step itself");
    });
    std::optional<RestoredStep> restored = run_.restore_next(evaluator_cursor_, timeout, make_state, options);
    if (restored) restored->damaged.clear();
    return adopt(std::move(restored));
  });
}

std::optional<std::int64_t> Manager::adopt(std::optional<RestoredStep> restored) {
  if (!restored) return std::nullopt;
  if (saver_) {
    // Only now that an older step has proved good: a run with all its steps set aside would look like a new one.
    mesh_.channel().together("set damaged steps aside", [&] {
      if (!owner_) return;
      for (const std::int64_t step : restored->damaged) {
        log_.warning(fmt::format("step {} is corrupt, and is kept as {}", step, owner_->set_aside(step).string()));
      }
    });
    reload_marks();
  }
  marks_.current = evaluator_cursor_ = goes_on_from_ = restored->step;
  // A step that only the hosts have can still be saved in the run folder.
  if (saver_ && is_in_order(restored->step)) marks_.current.reset();
  shared_step_begun_ = restored->shared_step_begun;
  owes_shared_step_ = saver_ && is_in_order(shared_step_begun_);
  if (local_) local_->stand_at(restored->step);
  last_restore_ = std::move(restored->report);
  restart_clock();
  return restored->step;
}

void Manager::roll_back(std::int64_t step) {
  require_writer("roll_back");
  wait();
  doing(fmt::format("roll back to step {}", step), [&] {
    Channel& channel = mesh_.channel();
    channel.agree("roll back", std::nullopt, fmt::format("step {}", step));
    if (!is_local_way_back(step)) {
      run_.require_step(step);
      // It is about to be the only way back to where the later steps were.
      if (run_.steps().back() > step || local_) require_restorable(channel, run_.path(step));
    }
    end_lines_after(step);
    if (marks_.current > step) marks_.current.reset();
    saver_->forget_frozen();
    channel.together("rolled back", [&] {
      if (owner_) owner_->roll_back(step, [&] { channel.note_progress(); });
    });
    reload_marks();
  });
}

void Manager::reload_marks() {
  const std::vector<std::int64_t> steps = run_.steps();
  marks_.latest = steps.empty() ? std::nullopt : std::optional(steps.back());
  marks_.best = BestMetrics(policy_);
  if (policy_.metrics.empty()) return;
  marks_.best = mesh_.channel().from_root("find the best metrics", [&] {
    BestMetrics best(policy_);
    for (const auto& [step, metadata] : owner_->good_steps()) best.record(metadata);
    return best;
  });
}

void Manager::restart_clock() {
  clock_started_ = Clock::now();
  clock_due_ = false;
}

}  // namespace meshckpt::internal
