#include "manager/run/run_reader.hpp"

#include <algorithm>
#include <limits>
#include <set>
#include <thread>
#include <utility>

#include "engine/restore/restore.hpp"
#include "engine/verify/verify.hpp"
#include "manager/run/callers_state.hpp"
#include "manager/run/retention.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/caches.hpp"
#include "storage/read/listing.hpp"
#include "storage/sources/checkpoint_source.hpp"
#include "storage/sources/foreign_run.hpp"

namespace meshckpt::internal {
namespace {

bool has_step(const std::vector<std::int64_t>& steps, std::int64_t step) {
  return std::ranges::find(steps, step) != steps.end();
}

std::vector<std::int64_t> numbers_of(const std::vector<StepFolder>& folders) {
  std::vector<std::int64_t> numbers(folders.size());
  std::ranges::transform(folders, numbers.begin(), &StepFolder::step);
  return numbers;
}

Seconds time_left(Clock::time_point start, Seconds timeout) {
  return std::max(timeout - Seconds(Clock::now() - start), Seconds(0));
}

}  // namespace

/// The attempts of one restore, and what the failed ones have left behind in the caller's tensors.
class RunReader::Attempts {
 public:
  Attempts(const RunReader& run, const MakeStateFor& make_state, const RestoreOptions& options)
      : run_(run), make_state_(make_state), options_(options) {
    options_.step.reset();
  }

  /// Returns nothing if `step` is corrupt or has been deleted, and throws any other failure.
  std::optional<RestoredStep> try_step(std::int64_t step) {
    if (const std::string title = other_library_of(run_.path(step)); !title.empty()) {
      const std::string cause = fmt::format(
          "it has no {}, and is {}  (to go on from it, give a Python Checkpointer a new folder, and this run as "
          "start_from)",
          format::main_file, title);
      failures_.emplace_back(ErrorCode::corrupt, cause, "", -1, "restore " + run_.path(step).string());
      damaged_.push_back(step);
      return std::nullopt;
    }
    return attempt(step, run_.path(step), [&](const Error& error) {
      Error diagnosed = diagnose(step, error);
      if (diagnosed.code() == ErrorCode::corrupt) damaged_.push_back(step);
      return diagnosed;
    });
  }

  /// The newest local step from `least` to `most` that can be restored, if any.
  std::optional<RestoredStep> try_local_steps(const FindLocalStep& find_local, std::int64_t least, std::int64_t most) {
    if (!find_local) return std::nullopt;
    while (const std::optional<OfferedStep> offered = find_local(least, most)) {
      warn_of_last_failure();
      if (offered->shared_step_is_damaged && !has_step(damaged_, offered->step)) damaged_.push_back(offered->step);
      const ListingOffer offer(run_.mesh_, offered->path, offered->listing);
      std::optional<RestoredStep> restored = attempt(offered->step, offered->path, [&](const Error& error) {
        if (!offered->has_failed_a_read()) throw Error(error);
        return Error(ErrorCode::corrupt, error.cause(), error.subject(), error.rank(), error.action());
      });
      if (!restored) continue;
      restored->shared_step_begun = offered->shared_step_begun;
      return restored;
    }
    return std::nullopt;
  }

  [[nodiscard]] const std::vector<std::int64_t>& damaged() const noexcept { return damaged_; }
  [[nodiscard]] const std::vector<Error>& failures() const noexcept { return failures_; }

  void warn_of_last_failure() {
    if (std::exchange(failures_told_, failures_.size()) == failures_.size() || run_.mesh_.rank() != 0) return;
    const Error& failure = failures_.back();
    const std::string message = fmt::format("{}; trying another step", failure.what());
    failure.code() == ErrorCode::corrupt ? run_.mesh_.log().warning(message) : run_.mesh_.log().info(message);
  }

  /// For a restore that ends with no step: throws the last failure if the caller's tensors are not as they were.
  void require_untouched() const {
    std::int64_t any_spoiled = spoiled_.empty() ? 0 : 1;
    Channel& channel = run_.mesh_.channel();
    channel.together("look for spoiled entries", [&] { channel.maximum({&any_spoiled, 1}); });
    if (any_spoiled != 0) throw Error(failures_.back());
  }

 private:
  /// `diagnose` throws a failure unless another step is to be tried.
  std::optional<RestoredStep> attempt(std::int64_t step, const std::filesystem::path& path,
                                      const std::function<Error(const Error&)>& diagnose) {
    std::optional<RestoreReport> report;
    std::vector<std::string> touched;
    try {
      std::optional<State> built;
      const State& state =
          callers_state(run_.mesh_, [&]() -> const State& { return built.emplace(make_state_(path)); });
      report = restore_state(path, state, options_, touched);
    } catch (const Error& error) {
      failures_.push_back(diagnose(with_action(error, "restore " + path.string())));
      spoiled_.insert(touched.begin(), touched.end());
      return std::nullopt;
    }
    require_overwritten(*report, path);
    return RestoredStep{step, std::move(*report), damaged_};
  }

  /// Empty for a step of ours. axlearn names its steps as we do, and the Python package could read one.
  [[nodiscard]] std::string other_library_of(const std::filesystem::path& path) const {
    return run_.mesh_.channel().from_root("examine a step", [&] {
      std::optional<ForeignPath> found;
      FirstFailure().attempt([&] { found = find_checkpoint(path) ? std::nullopt : find_foreign(path); });
      return std::string(found ? found->format->title : "");
    });
  }

  /// The caller's code may have read this step or anything else, so what a `corrupt` names is read once more.
  [[nodiscard]] bool is_confirmed(const Error& error, const std::filesystem::path& path) const {
    try {
      require_restorable(run_.mesh_.channel(), path, [&](std::string_view name) { return name == error.subject(); });
      return false;
    } catch (const Error& again) {
      if (again.code() != ErrorCode::corrupt && again.code() != ErrorCode::not_found) throw;
      return again.code() == ErrorCode::corrupt;
    }
  }

  /// `not_found` for a step that has gone, whatever its going looked like; `corrupt` for a damaged one. Throws the
  /// rest.
  [[nodiscard]] Error diagnose(std::int64_t step, const Error& error) const {
    const std::filesystem::path path = run_.path(step);
    const bool is_damage = error.code() == ErrorCode::corrupt && is_confirmed(error, path);
    const bool lost_its_file = run_.mesh_.channel().from_root("examine a step", [&] {
      await_current_name(path / format::main_file);
      std::error_code unknown;
      return !std::filesystem::exists(path / format::main_file, unknown) && !unknown && std::filesystem::exists(path);
    });
    if (!has_step(run_.steps(), step))
      return {ErrorCode::not_found, "it was deleted meanwhile", {}, -1, error.action()};
    if (is_damage) return error;
    if (lost_its_file)
      return {ErrorCode::corrupt, fmt::format("it has no {}", format::main_file), {}, -1, error.action()};
    throw Error(error);
  }

  void require_overwritten(const RestoreReport& report, const std::filesystem::path& path) const {
    if (failures_.empty()) return;
    run_.mesh_.channel().together("check the fallback", [&] {
      for (const std::string& name : spoiled_) {
        if (std::ranges::binary_search(report.restored, name) || std::ranges::binary_search(report.adapted, name))
          continue;
        throw Error(
            failures_.back().code(),
            fmt::format("a failed attempt has spoiled it, and this step does not fill it  (start again, and name "
                        "this step)\n  {}",
                        failures_.back().what()),
            name, -1, "fall back to " + path.string());
      }
    });
  }

  const RunReader& run_;
  const MakeStateFor& make_state_;
  RestoreOptions options_;
  std::vector<Error> failures_;
  std::size_t failures_told_ = 0;
  std::vector<std::int64_t> damaged_;
  std::set<std::string> spoiled_;
};

std::filesystem::path RunReader::path(std::int64_t step) const {
  return dir_ / step_name(step);
}

RunReader::Steps RunReader::list() const {
  return mesh_.channel().from_root("list the steps", [this] {
    const RunListing listing = list_run(dir_);
    return Steps{numbers_of(listing.committed), numbers_of(listing.unfinished), numbers_of(listing.set_aside)};
  });
}

bool RunReader::has_steps() const {
  const Steps steps = list();
  return !steps.committed.empty() || !steps.set_aside.empty();
}

std::optional<std::int64_t> RunReader::best_step(const std::string& metric, Better better) const {
  return mesh_.channel().from_root("find the best step", [&]() -> std::optional<std::int64_t> {
    const GoodSteps good = read_good_steps(list_run(dir_), [&] { mesh_.channel().note_progress(); });
    const std::vector<std::int64_t> ranked = rank_steps(good, metric, better);
    if (ranked.empty()) return std::nullopt;
    return ranked.front();
  });
}

std::optional<std::int64_t> RunReader::wait_for_step(std::optional<std::int64_t> after, Seconds timeout) const {
  Channel& channel = mesh_.channel();
  channel.together("wait for a step", [&] {
    if (!(timeout >= Seconds(0))) fail(ErrorCode::invalid_argument, "the timeout must be 0 or more");
  });
  const Clock::time_point start = Clock::now();
  Seconds seconds_left = timeout;
  bool look_is_due = !wait_ || wait_->after != after || start - wait_->last_look >= pause_between_looks();
  if (!wait_ || wait_->after != after) wait_ = Wait{.after = after, .began = start, .last_look = start};
  while (true) {
    if (!std::exchange(look_is_due, false)) std::this_thread::sleep_for(std::min(pause_between_looks(), seconds_left));
    const auto [step, left] = channel.from_root("look for a step", [&] {
      std::pair<std::optional<std::int64_t>, double> found(std::nullopt, time_left(start, timeout).count());
      const std::vector<std::int64_t> steps = numbers_of(list_run(dir_).committed);
      if (const auto next = std::ranges::upper_bound(steps, after.value_or(-1)); next != steps.end())
        found.first = *next;
      return found;
    });
    wait_->last_look = Clock::now();
    if (step) wait_.reset();
    if (step || left <= 0) return step;
    seconds_left = Seconds(left);
  }
}

// Quick at first, and then once a second, to spare the file system's metadata server.
Seconds RunReader::pause_between_looks() const {
  const Seconds pause = std::clamp(Seconds(wait_->last_look - wait_->began) / 10, Seconds(0.01), Seconds(1));
  return std::min<Seconds>(pause, mesh_.options().deadline / 4);
}

void RunReader::require_step(std::int64_t step) const {
  const Steps steps = list();
  if (has_step(steps.committed, step)) return;
  const std::string_view why = has_step(steps.unfinished, step)  ? ": its save is unfinished"
                               : has_step(steps.set_aside, step) ? ": it was set aside as damaged"
                                                                 : "";
  const std::string others = steps.committed.empty()
                                 ? "the run has no step"
                                 : fmt::format("the run has {} from {} to {}", steps.committed.size(),
                                               steps.committed.front(), steps.committed.back());
  fail_on(dir_, ErrorCode::not_found, "there is no step {}{}  ({})", step, why, others);
}

RestoredStep RunReader::restore_named(std::int64_t step, const MakeStateFor& make_state, const RestoreOptions& options,
                                      const FindLocalStep& find_local) const {
  Attempts attempts(*this, make_state, options);
  if (auto restored = attempts.try_local_steps(find_local, step, step)) return std::move(*restored);
  if (!attempts.failures().empty() && !has_step(steps(), step)) throw Error(attempts.failures().back());
  require_step(step);
  if (auto restored = attempts.try_step(step)) return std::move(*restored);
  throw Error(attempts.failures().back());
}

std::optional<RestoredStep> RunReader::restore_latest(const MakeStateFor& make_state, const RestoreOptions& options,
                                                      const FindLocalStep& find_local) const {
  Attempts attempts(*this, make_state, options);
  while (true) {
    Steps steps = list();
    std::erase_if(steps.committed, [&](std::int64_t step) { return has_step(attempts.damaged(), step); });
    const std::int64_t newest = steps.committed.empty() ? 0 : steps.committed.back();
    if (auto restored = attempts.try_local_steps(find_local, newest, std::numeric_limits<std::int64_t>::max())) {
      return restored;
    }
    if (steps.committed.empty()) {
      if (attempts.failures().empty() && steps.set_aside.empty()) return std::nullopt;
      std::string reasons;
      for (const Error& failure : attempts.failures()) reasons += fmt::format("\n  {}", failure.what());
      for (const std::int64_t step : steps.set_aside)
        reasons += fmt::format("\n  step {} was set aside as damaged", step);
      const bool only_deleted = attempts.damaged().empty() && steps.set_aside.empty();
      throw Error(only_deleted ? ErrorCode::not_found : ErrorCode::corrupt,
                  "no step is good  (to start from zero, use another folder)" + reasons, {}, -1,
                  "restore " + dir_.string());
    }
    attempts.warn_of_last_failure();
    if (auto restored = attempts.try_step(newest)) return restored;
  }
}

std::optional<RestoredStep> RunReader::restore_next(std::optional<std::int64_t>& cursor, Seconds timeout,
                                                    const MakeStateFor& make_state,
                                                    const RestoreOptions& options) const {
  Attempts attempts(*this, make_state, options);
  const Clock::time_point start = Clock::now();
  for (auto step = wait_for_step(cursor, timeout); step; step = wait_for_step(cursor, time_left(start, timeout))) {
    auto restored = attempts.try_step(*step);
    cursor = step;
    if (restored) return restored;
    attempts.warn_of_last_failure();
  }
  attempts.require_untouched();
  return std::nullopt;
}

}  // namespace meshckpt::internal
