#include <hdf5.h>
#include <unistd.h>

#include <array>
#include <exception>
#include <mutex>
#include <vector>

#include "base/events.hpp"
#include "manager/manager.hpp"
#include "manager/option_checks.hpp"
#include "manager/run/run_checks.hpp"
#include "storage/posix/mistaken_path.hpp"

namespace meshckpt::internal {
namespace {

/// A later change of the working directory must not move the run.
std::filesystem::path anchored_path(const std::filesystem::path& path) {
  std::error_code no_working_directory;
  const std::filesystem::path absolute = std::filesystem::absolute(path, no_working_directory);
  return no_working_directory || path.empty() ? path : absolute;
}

CheckpointerOptions with_absolute_dir(CheckpointerOptions options) {
  for (std::filesystem::path* dir : {&options.dir, &options.local.dir}) *dir = anchored_path(*dir);
  return options;
}

void log_failure_of_abandoned(const Logger& log, const Error& failure) {
  log.error(fmt::format("a save failed after its Checkpointer was given up: {}", failure.what()));
}

struct Parking {
  std::mutex mutex;
  std::vector<std::shared_ptr<Manager>> managers;
};

/// Never destroyed: at exit, what is left here may still be waiting for a rank that has died.
Parking& parking() {
  static auto& only = *new Parking();
  return only;
}

}  // namespace

Manager::Manager(const Mesh& mesh, const CheckpointerOptions& options, const std::filesystem::path& start_from)
    : handle_(mesh),
      mesh_(MeshContext::of(handle_)),
      log_(mesh_.new_logger()),
      options_(with_absolute_dir(options)),
      start_from_(mistake_in(start_from) ? start_from : anchored_path(start_from)),
      policy_(PolicyRules::of(options_.save_policy)),
      preemption_(options_, log_),
      run_(mesh_, options_.dir),
      process_(::getpid()) {
  doing("open the run folder " + options.dir.string(), [&] {
    Channel& channel = mesh_.channel();
    agree_on_options(channel, options, start_from, log_);
    if (!options_.read_only) finish_abandoned_save();
    park(nullptr);
    votes_.emplace(mesh_, options_.agreement_lag > 0);
    if (!options_.read_only) {
      const std::string writer_id = channel.from_root("take the run folder over", [&] {
        // First, so that a mistake in them does not displace a running job.
        hooks_ = std::make_unique<Hooks>(options_, mesh_.options().deadline, log_);
        owner_ = std::make_unique<RunOwner>(options_.dir, retention_of(options_), *hooks_, log_, mesh_.watchdog(),
                                            [&] { channel.note_progress(); });
        return owner_->id();
      });
      saver_ = std::make_unique<Saver>(mesh_, options_, log_, owner_.get());
      reload_marks();
      check_folder_is_shared(channel, options_.dir, writer_id, marks_.latest.has_value(), log_);
      // It may have local steps only.
      if (owner_ && !marks_.latest && read_lineage(options_.dir).lines.empty()) log_.log(new_run_record(options_.dir));
    }
    if (!options_.local.dir.empty()) {
      local_ = std::make_unique<LocalTier>(mesh_, options_, log_, saver_ && saver_->has_background_channel());
      // HDF5 ends itself in `MPI_Finalize`, and if it has started first, only after the drain that may run there.
      H5open();
    }
    hook_ = channel.group().before_end([this] { before_finalize(); });
  });
  restart_clock();
}

void Manager::require_open() const {
  if (status_ != Status::open) fail(ErrorCode::invalid_argument, "this Checkpointer is closed");
}

void Manager::require_writer(std::string_view call) const {
  require_open();
  if (options_.read_only) fail(ErrorCode::invalid_argument, "a read_only Checkpointer cannot {}", call);
}

void Manager::close() {
  if (status_ != Status::open) return;
  FirstFailure failure;
  // A failure found on the way must not keep the ranks from closing together.
  if (!failure.always([this] { wait(); }) && !out_of_step_) failure.always([this] { wait(); });
  if (local_ && saver_ && !out_of_step_) failure.always([this] { drain_and_free(); });
  out_of_step_ ? abandon() : release();
  if (failure.error()) throw Error(*failure.error());
}

void Manager::release() {
  status_ = Status::closed;
  preemption_.release_signals();
  saver_.reset();
  if (local_) local_->release();
  owner_.reset();
  hooks_.reset();
  votes_.reset();
}

void Manager::abandon() noexcept {
  if (status_ != Status::open) return;
  status_ = Status::abandoned;
  preemption_.release_signals();
  if (::getpid() != process_) return leak_in_forked_child();
  votes_->stop_polling();
  if (in_flight() != nullptr) in_flight()->let_go();
  for (const std::shared_future<void>& staged : stagings()) staged.wait();
  if (hooks_) {
    Watchdog::Watch watch(mesh_.watchdog());
    const Phase phase(watch, "wait for on_durable");
    hooks_->drop_callback();
  }
  log_.drop_callback();
  mesh_.expect_uneven_end();
  park(shared_from_this());
}

void Manager::end() noexcept {
  if (::getpid() != process_) {
    leak_in_forked_child();
  } else if (std::uncaught_exceptions() > exceptions_at_birth_ || out_of_step_) {
    abandon();
  } else {
    close_quietly();
  }
}

// A forked child has neither the threads nor the MPI that ending this would need.
void Manager::leak_in_forked_child() noexcept {
  (void)new std::shared_ptr<Manager>(shared_from_this());
}

void Manager::close_quietly() noexcept {
  FirstFailure failure;
  if (!failure.attempt([this] { close(); }) && mesh_.rank() == 0) {
    log_.error(fmt::format("a Checkpointer was not closed, so nobody was told: {}", failure.error()->what()));
  }
}

void Manager::before_finalize() noexcept {
  // Whether a save is in flight is the same on all ranks, so all come here or none.
  if (in_flight() != nullptr && in_flight()->needs_later_calls() && !out_of_step_) status_ = Status::open;
  if (status_ == Status::open && !out_of_step_) close_quietly();
  status_ = Status::closed;
  if (local_) local_->join();
  if (in_flight() != nullptr) {
    in_flight()->task().join();
    if (const std::optional<Error>& failure = in_flight()->task().failure()) {
      log_failure_of_abandoned(log_, *failure);
    } else if (in_flight()->needs_later_calls()) {
      log_.warning("a save may be left unfinished, since the ranks did not close their Checkpointer together");
    }
  }
  join_last_threads();
}

void Manager::join_last_threads() {
  Watchdog::Watch watch(mesh_.watchdog());
  await_aftermath(watch, [&](bool progressed) {
    if (progressed) watch.feed();
  });
  if (owner_) owner_->join_sweep();
}

bool Manager::may_be_destroyed() {
  if (status_ != Status::abandoned) return false;
  if (in_flight() != nullptr && (in_flight()->needs_later_calls() || !in_flight()->task().done())) return false;
  if (local_ && local_->in_flight() != nullptr && !local_->in_flight()->done()) return false;
  return (!hooks_ || hooks_->idle()) && votes_->quiet();
}

void Manager::park(std::shared_ptr<Manager> manager) {
  const std::scoped_lock lock(parking().mutex);
  std::vector<std::shared_ptr<Manager>>& parked = parking().managers;
  if (manager) parked.push_back(std::move(manager));
  FirstFailure().attempt([&] { std::erase_if(parked, [](const auto& other) { return other->may_be_destroyed(); }); });
}

// A job that catches an error and opens its run again must not delete its own newest step by taking the folder over.
void Manager::finish_abandoned_save() {
  Channel& channel = mesh_.channel();
  std::shared_ptr<Manager> earlier;
  {
    const std::scoped_lock lock(parking().mutex);
    for (const std::shared_ptr<Manager>& other : parking().managers) {
      std::error_code unknown;
      if (!std::filesystem::equivalent(other->options_.dir, options_.dir, unknown)) continue;
      if (other->local_) other->local_->join();
      if (other->in_flight() != nullptr && other->mesh_.shape().ranks() == channel.size()) earlier = other;
    }
    std::erase(parking().managers, earlier);
  }
  const std::int64_t position = earlier ? earlier->in_flight()->position() : 0;
  std::array<std::int64_t, 2> extremes = {position, ~position};
  channel.together("look for an abandoned save", [&] { channel.maximum(extremes); });
  if (!earlier) return;
  if (extremes[0] == ~extremes[1]) {
    FirstFailure failure;
    if (!failure.attempt([&] { earlier->finish_save(); }) && channel.is_root()) {
      log_failure_of_abandoned(log_, *failure.error());
    }
    earlier->join_last_threads();
  }
  park(std::move(earlier));
}

}  // namespace meshckpt::internal
