#include "cli/commands/commands.hpp"
#include "cli/input/source.hpp"
#include "cli/terminal/output.hpp"
#include "manager/manager.hpp"

namespace meshckpt::internal::cli {

Status run_drain(const Request& request, LaunchedTeam& team) {
  if (request.local_dir->empty()) fail(ErrorCode::invalid_argument, "--local-dir must name a folder");
  const bool has_local_tier = team.from_root("look at the run folder", [&] {
    (void)list_existing_run(request.path);
    return !read_lineage(request.path).lines.empty();
  });
  std::optional<std::int64_t> drained;
  std::optional<std::int64_t> lost;
  if (has_local_tier) {
    const auto manager =
        std::make_shared<Manager>(team.mesh(), CheckpointerOptions{.dir = request.path,
                                                                   .keep_last_n = keep_all,
                                                                   .background = false,
                                                                   .writer = Writer::direct,
                                                                   .local = {.dir = *request.local_dir}});
    manager->close();
    if (manager->last_report()) drained = manager->last_report()->step;
    lost = manager->lost_local_step();
  }
  const Status status = lost && !drained ? Status::damaged_or_different : Status::success;
  if (!team.is_root()) return status;
  const std::string path = drained ? (request.path / step_name(*drained)).string() : "";
  if (request.json) {
    print_json(Json::object({{"step", drained}, {"path", drained ? Json(path) : Json()}, {"lost_step", lost}}));
  } else if (drained) {
    print_line(fmt::format("drained local step {} to {}", *drained, path));
  } else {
    print_line(fmt::format("nothing was drained: these hosts have no whole step that is newer than those in {}",
                           request.path.string()));
  }
  return status;
}

}  // namespace meshckpt::internal::cli
