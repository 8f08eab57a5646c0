#include "manager/run/run_checks.hpp"

#include <algorithm>
#include <cctype>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "manager/run/run_folder.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/caches.hpp"
#include "storage/posix/mistaken_path.hpp"
#include "storage/sources/checkpoint_source.hpp"
#include "storage/sources/foreign_run.hpp"
#include "storage/write/commit.hpp"

namespace meshckpt::internal {
namespace {

/// Such as "100" (Orbax), "step-100" (torchtitan), "checkpoint-100" (Hugging Face), "iter_0000100" (Megatron),
/// "global_step100" (DeepSpeed) and "last.ckpt" (Lightning).
bool is_named_like_a_step(std::string name) {
  constexpr std::string_view digits = "0123456789";
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (name.find_first_not_of(digits) == std::string::npos || name.ends_with(".ckpt")) return true;
  std::erase_if(name, [](char letter) { return letter == '_' || letter == '-' || letter == '=' || letter == '.'; });
  for (const std::string_view word : {"step", "checkpoint", "ckpt", "iter", "iteration", "epoch"}) {
    for (const char digit : digits) {
      if (name.find(std::string(word) + digit) != std::string::npos) return true;
    }
  }
  return false;
}

void warn_of_foreign_steps(const std::filesystem::path& dir, const Logger& log) {
  std::vector<std::string> names = list_names(dir);
  std::erase_if(names, [](const std::string& name) {
    return name.starts_with('.') || target_of_partial(name) || !is_named_like_a_step(name);
  });
  if (names.empty()) return;
  std::ranges::sort(names);
  constexpr std::size_t most_shown = 10;
  std::string shown;
  for (const std::string& name : std::span(names).last(std::min(names.size(), most_shown))) {
    shown += (shown.empty() ? "" : ", ") + printable(name);
  }
  if (names.size() > most_shown) shown += fmt::format(" and {} more", names.size() - most_shown);
  log.warning(fmt::format(
      "{} holds no step of meshckpt's, and it does not resume from what looks like another library's: {}  (to go on "
      "from one, give a Python Checkpointer this folder as start_from, or run python -m meshckpt import)",
      dir.string(), shown));
}

void refuse_one_step(const std::filesystem::path& dir) {
  const std::filesystem::path folder = resolve_target(std::filesystem::absolute(dir));
  const std::optional<std::int64_t> step = parse_step_name(folder.filename().native());
  // The step may be one that retention has deleted since.
  if (step && examine(writer_note(folder.parent_path()))) {
    fail(ErrorCode::invalid_argument,
         "it is one step of a run, not a run folder: give {}, and to resume from this step, restore with step = {}",
         folder.parent_path().string(), *step);
  }
  if (format::has_stamp(dir / format::main_file)) {
    fail(ErrorCode::invalid_argument,
         "it is one checkpoint, not a run folder: give the folder that holds the steps, or read this one with "
         "meshckpt's restore function and keep the run elsewhere");
  }
}

/// A restore would take them for the run's own, and could set them aside or roll them back.
void refuse_steps_named_as_ours(const RunListing& run) {
  for (const StepFolder& folder : run.committed) {
    if (const std::optional<ForeignPath> found = find_foreign(folder.path)) {
      fail(ErrorCode::invalid_argument,
           "{} is {}, but is named as meshckpt's own steps are: keep start_from, and give the run a new folder",
           folder.path.filename().string(), found->format->title);
    }
  }
}

bool leads_into(const std::filesystem::path& start_from, const std::filesystem::path& dir) {
  std::error_code unknown;
  if (start_from.empty()) return false;
  for (auto at = std::filesystem::absolute(start_from, unknown); at.has_relative_path(); at = at.parent_path()) {
    if (std::filesystem::equivalent(at, dir, unknown)) return true;
  }
  return false;
}

}  // namespace

void check_run_folder(const std::filesystem::path& dir, const std::filesystem::path& start_from, const Logger& log) {
  await_current_name(dir);
  if (!examine(dir).value_or(PathStatus{.is_directory = true}).is_directory) {
    fail(ErrorCode::invalid_argument, "it is not a folder");
  }
  const RunListing run = list_run(dir);
  const std::optional<Error> mistake = mistake_in(dir);
  if (run.committed.empty() && run.set_aside.empty()) {
    if (mistake) throw Error(*mistake);
    refuse_one_step(dir);
  } else if (mistake) {
    log.warning(fmt::format("the run goes on in the local folder {}, but {}", std::filesystem::absolute(dir).string(),
                            mistake->cause()));
  }
  // axlearn names its steps as we do.
  const auto is_ours = [](const StepFolder& folder) { return find_checkpoint(folder.path).has_value(); };
  if (run.set_aside.empty() && std::none_of(run.committed.rbegin(), run.committed.rend(), is_ours)) {
    if (!start_from.empty()) refuse_steps_named_as_ours(run);
    if (!leads_into(start_from, dir)) warn_of_foreign_steps(dir, log);
  }
}

void check_folder_is_shared(Channel& channel, const std::filesystem::path& dir, const std::string& writer_id,
                            bool has_steps, const Logger& log) {
  const std::filesystem::path note = writer_note(dir);
  const auto require_note = [&](Caching caching) {
    const File file = File::open_to_read(note, caching);
    if (std::cmp_greater(file.size(), writer_id.size()) && file.read_text(0, std::ssize(writer_id)) == writer_id)
      return;
    fail(ErrorCode::not_found, "it is another job's");
  };
  try {
    channel.together("look for the run folder", [&] {
      if (!channel.is_root()) CacheWait().outlast(note, require_note);
    });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    // If a later job has taken the folder over already, the first save says so.
    if (!channel.from_root("look at the run folder", [&] { return read_note(note) == writer_id + "\n"; })) return;
    const Error unshared(ErrorCode::invalid_argument,
                         fmt::format("rank 0 has written a file in it, but {}", not_shared), {}, error.rank());
    if (!has_steps) throw Error(unshared);
    if (channel.is_root()) log.warning(fmt::format("{}: {}", dir.string(), unshared.what()));
  }
}

}  // namespace meshckpt::internal
