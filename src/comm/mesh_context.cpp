#include "comm/mesh_context.hpp"

#include <array>

namespace meshckpt::internal {

Seconds deadline_to_meet(Seconds given) {
  if (given.count() > 0 && given != MeshOptions().deadline) return given;
  std::optional<double> own;
  FirstFailure().attempt([&] { own = Environment::read(Environment::own_variables()).deadline_seconds; });
  return own ? Seconds(*own) : MeshOptions().deadline;
}

Mesh MeshContext::mesh_over(Group& parent, const std::vector<Axis>& axes, MeshOptions options) {
  return doing("make a mesh", [&] {
    parent.require_running();
    return Mesh(std::make_shared<MeshContext>(
        parent.rank(), [&] { return parent.duplicate(); }, axes, std::move(options)));
  });
}

MeshContext::MeshContext(int rank, const std::function<std::unique_ptr<Group>()>& make_group,
                         const std::vector<Axis>& axes, MeshOptions options)
    : options_(std::move(options)) {
  const bool has_deadline = options_.deadline.count() > 0;
  watchdog_ = std::make_shared<Watchdog>(deadline_to_meet(options_.deadline), rank);
  Watchdog::Watch watch(*watchdog_);
  {
    const Phase phase(watch, "make a mesh");
    channel_ = std::make_unique<Channel>(make_group(), watchdog_);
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
  channel_->group().require_running();
  return *channel_;
}

std::unique_ptr<Channel> MeshContext::new_channel() {
  channel().agree("make a channel");
  const Phase phase(channel_->watch(), "make a channel");
  return std::make_unique<Channel>(channel_->group().duplicate(), watchdog_);
}

const std::vector<int>& MeshContext::nodes() {
  if (!nodes_.empty()) return nodes_;
  const Phase phase(channel().watch(), "find the nodes");
  const int lowest = channel_->group().lowest_rank_on_host();
  for (const std::int64_t leader : channel_->all_gather(lowest)) nodes_.push_back(static_cast<int>(leader));
  return nodes_;
}

}  // namespace meshckpt::internal
