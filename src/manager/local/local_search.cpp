#include "manager/local/local_search.hpp"

#include <algorithm>

#include "manager/local/on_this_host.hpp"
#include "storage/local/host_folder.hpp"

namespace meshckpt::internal {
namespace {

constexpr int tries_per_step = 2;
constexpr std::size_t most_troubles_shown = 10;

}  // namespace

LocalSearch::LocalSearch(Setup setup) : setup_(std::move(setup)) {
  Channel& channel = setup_.channel;
  lineage_ = channel.from_root("read the line of writers", [this] {
    run_ = list_run(setup_.run_dir);
    return read_lineage(setup_.run_dir);
  });
  std::pair<std::map<std::int64_t, int>, std::vector<std::string>> found;
  channel.together("list the local files", [&] {
    FirstFailure failure;
    failure.attempt([&] {
      for (LocalFile& file : on_this_host([&] { return HostFolder(setup_.local_dir, lineage_.run).step_files(); })) {
        if (!lineage_.admits(file.line, file.step)) continue;
        files_[file.step].push_back(std::move(file.path));
        found.first[file.step] = tries_per_step;
      }
    });
    if (failure.error() && setup_.folders[channel.rank()] == channel.rank()) {
      found.second.emplace_back(failure.error()->what());
    }
  });
  std::tie(steps_, troubles_) =
      channel.merge_all("list the local steps", std::move(found), [](auto& lower, auto higher) {
        lower.first.merge(higher.first);
        std::ranges::move(higher.second, std::back_inserter(lower.second));
      });
}

std::unique_ptr<LocalStep> LocalSearch::examine(std::int64_t step, bool checks_blocks) {
  LocalStep::Setup setup{setup_.channel, setup_.folders, step, files_[step], checks_blocks, -1, std::nullopt};
  for (const std::vector<StepFolder>* folders : {&run_.committed, &run_.set_aside}) {
    if (!folders->empty()) setup.newest_shared = std::max(setup.newest_shared, folders->back().step);
  }
  const auto shared = std::ranges::find(run_.committed, step, &StepFolder::step);
  if (checks_blocks && shared != run_.committed.end()) setup.shared_path = shared->path;
  return std::make_unique<LocalStep>(std::move(setup));
}

std::vector<std::int64_t> LocalSearch::whole_steps() {
  std::vector<std::int64_t> whole;
  for (const auto& [step, tries_left] : steps_) {
    if (examine(step, false)->verdict().is_whole) whole.push_back(step);
  }
  return whole;
}

std::unique_ptr<LocalStep> LocalSearch::next_sound(std::int64_t least, std::int64_t most) {
  warn_of_troubles();
  for (auto entry = steps_.rbegin(); entry != steps_.rend() && entry->first >= least; ++entry) {
    auto& [step, tries_left] = *entry;
    if (step > most || tries_left == 0) continue;
    std::unique_ptr<LocalStep> local = examine(step, true);
    const LocalStep::Verdict& verdict = local->verdict();
    tries_left = verdict.is_whole ? tries_left - 1 : 0;
    troubles_ = verdict.troubles;
    warn_of_troubles();
    if (verdict.is_whole) return local;
    if (verdict.lack.empty()) continue;
    if (!lost_step_) lost_step_ = step;
    if (!setup_.channel.is_root()) continue;
    setup_.log.warning(fmt::format("local step {} is not whole on the hosts of this job: {}", step, verdict.lack));
  }
  return nullptr;
}

void LocalSearch::warn_of_troubles() {
  const std::vector<std::string> troubles = std::exchange(troubles_, {});
  if (troubles.empty() || !setup_.channel.is_root()) return;
  std::string text = "some local data cannot be used";
  for (const std::string& trouble : std::span(troubles).first(std::min(troubles.size(), most_troubles_shown))) {
    text += "\n  " + trouble;
  }
  if (troubles.size() > most_troubles_shown)
    text += fmt::format("\n  and {} more", troubles.size() - most_troubles_shown);
  setup_.log.warning(text);
}

}  // namespace meshckpt::internal
