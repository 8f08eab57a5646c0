#include "comm/mesh_context.hpp"

#include <array>

namespace meshckpt::internal {
namespace {

int rank_in(MPI_Comm comm) {
  require_running_mpi();
  if (comm == MPI_COMM_NULL) fail(ErrorCode::invalid_argument, "the communicator is MPI_COMM_NULL");
  int is_inter = 0;
  call_mpi("MPI_Comm_test_inter", MPI_Comm_test_inter, comm, &is_inter);
  if (is_inter != 0) fail(ErrorCode::invalid_argument, "an intercommunicator cannot be a mesh");
  int rank = 0;
  call_mpi("MPI_Comm_rank", MPI_Comm_rank, comm, &rank);
  return rank;
}

/// Until the ranks have met, each can only go by its own environment. Only rank 0's is an error if it is bad.
Seconds deadline_to_meet(Seconds given) {
  if (given.count() > 0 && given != MeshOptions().deadline) return given;
  std::optional<double> own;
  FirstFailure().attempt([&] { own = Environment::read(Environment::own_variables()).deadline_seconds; });
  return own ? Seconds(*own) : MeshOptions().deadline;
}

}  // namespace

MeshContext::MeshContext(MPI_Comm comm, const std::vector<Axis>& axes, MeshOptions options)
    : options_(std::move(options)) {
  const bool has_deadline = options_.deadline.count() > 0;
  watchdog_ = std::make_shared<Watchdog>(deadline_to_meet(options_.deadline), rank_in(comm));
  Watchdog::Watch watch(*watchdog_);
  {
    const Phase phase(watch, "make a mesh");
    channel_ = std::make_unique<Channel>(comm, watchdog_);
  }
  FirstFailure failure;
  failure.attempt([&] {
    if (!has_deadline) fail(ErrorCode::invalid_argument, "the deadline must be above zero");
    shape_.emplace(axes, channel_->size());
  });
  channel_->agree("make a mesh", failure.error(), shape_ ? format_axes(shape_->axes()) : "");
  take_settings();
}

void MeshContext::take_settings() {
  environment_ = Environment::read(channel_->from_root("read the environment", Environment::own_variables));
  double seconds = options_.deadline.count();
  const Origin origin = settle(seconds, MeshOptions().deadline.count(), environment_.deadline_seconds);
  options_.deadline = Seconds(seconds);
  watchdog_->set_deadline(options_.deadline);
  settings_["deadline"] = {fmt::format("{:g}s", seconds), reason_for("deadline", origin)};

  constexpr std::array levels = {"info", "warning", "error"};
  settings_["log"] = {levels.at(static_cast<int>(environment_.log.value_or(LogLevel::warning))),
                      reason_for("log", environment_.log ? Origin::environment : Origin::neither)};
  log_ = new_logger();
  if (rank() != 0) return;
  for (const std::string& warning : environment_.warnings) log_.warning(warning);
}

Logger MeshContext::new_logger() const {
  return Logger(options_.log, options_.log_records, environment_.log.value_or(LogLevel::warning));
}

Channel& MeshContext::channel() {
  require_running_mpi();
  return *channel_;
}

std::unique_ptr<Channel> MeshContext::new_channel() {
  channel().agree("make a channel");
  const Phase phase(channel_->watch(), "make a channel");
  return std::make_unique<Channel>(channel_->comm(), watchdog_);
}

const std::vector<int>& MeshContext::nodes() {
  if (!nodes_.empty()) return nodes_;
  const Phase phase(channel().watch(), "find the nodes");
  MPI_Comm shared = MPI_COMM_NULL;
  call_mpi("MPI_Comm_split_type", MPI_Comm_split_type, channel_->comm(), MPI_COMM_TYPE_SHARED, rank(), MPI_INFO_NULL,
           &shared);
  const Communicator node(shared);
  int lowest = rank();
  call_mpi("MPI_Bcast", MPI_Bcast, &lowest, 1, MPI_INT, 0, *node);
  for (const std::int64_t leader : channel_->all_gather(lowest)) nodes_.push_back(static_cast<int>(leader));
  return nodes_;
}

}  // namespace meshckpt::internal
