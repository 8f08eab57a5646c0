#include "manager/run/run_folder.hpp"

#include <algorithm>
#include <charconv>
#include <string_view>
#include <system_error>
#include <tuple>

#include "base/errors.hpp"
#include "storage/posix/caches.hpp"
#include "storage/posix/file.hpp"
#include "storage/posix/system_call.hpp"
#include "storage/write/commit.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::string_view step_prefix = "step_";

std::optional<std::int64_t> parse_step_number(std::string_view digits) {
  std::int64_t step = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, step);
  if (parsed.ec != std::errc{} || parsed.ptr != end || step < 0) return std::nullopt;
  return step;
}

/// An entry that cannot be examined counts as a folder: reading it then says why, where hiding it would lose a step.
bool may_be_folder(const std::filesystem::directory_entry& entry) {
  std::error_code error;
  return entry.is_directory(error) || error;
}

void sort_by_step(std::vector<StepFolder>& folders) {
  std::ranges::sort(folders, [](const StepFolder& a, const StepFolder& b) {
    return std::tie(a.step, a.path) < std::tie(b.step, b.path);
  });
}

void add_to_listing(const std::filesystem::directory_entry& entry, RunListing& listing) {
  const std::string name = entry.path().filename().string();
  if (is_trash(name)) listing.trash.push_back(entry.path());

  const std::string_view stem = std::string_view(name).substr(0, name.find('.'));
  const std::string_view suffix = std::string_view(name).substr(stem.size());
  const auto step = parse_step_name(stem);
  if (!step || !may_be_folder(entry)) return;
  // While a step is being replaced, its old copy stands in for it.
  const bool stands_in =
      suffix.starts_with(".old-") && find_moved_aside(entry.path().parent_path() / stem) == entry.path();
  if (suffix.empty() || stands_in) listing.committed.push_back({*step, entry.path()});
  if (target_of_partial(name) == stem) listing.unfinished.push_back({*step, entry.path()});
  if (suffix.starts_with(".damaged-")) listing.set_aside.push_back({*step, entry.path()});
}

RunListing scan_run(const std::filesystem::path& dir) {
  RunListing listing;
  const std::error_code failure = until_uninterrupted([&](std::error_code& error) {
    listing = {};
    for (std::filesystem::directory_iterator entry(dir, error), end; !error && entry != end; entry.increment(error)) {
      add_to_listing(*entry, listing);
    }
  });
  if (failure && failure != std::errc::no_such_file_or_directory) throw system_error(failure.value(), "list", dir);
  for (auto* folders : {&listing.committed, &listing.unfinished, &listing.set_aside}) sort_by_step(*folders);
  const auto is_same_step = [](const StepFolder& a, const StepFolder& b) { return a.step == b.step; };
  std::vector<StepFolder>& committed = listing.committed;
  committed.erase(std::unique(committed.begin(), committed.end(), is_same_step), committed.end());
  return listing;
}

}  // namespace

std::string step_name(std::int64_t step) {
  return fmt::format("{}{:08}", step_prefix, step);
}

std::optional<std::int64_t> parse_step_name(std::string_view name) {
  if (!name.starts_with(step_prefix)) return std::nullopt;
  const auto step = parse_step_number(name.substr(step_prefix.size()));
  return step && step_name(*step) == name ? step : std::nullopt;
}

RunListing list_run(const std::filesystem::path& dir) {
  // A roll-back may begin or end during the scan.
  const auto before = unfinished_roll_back(dir);
  RunListing listing = CacheWait().outlast(dir, [&](Caching) { return scan_run(dir); });
  const auto last = before ? before : unfinished_roll_back(dir);
  if (last) {
    const auto first_gone = std::ranges::upper_bound(listing.committed, *last, {}, &StepFolder::step);
    listing.rolled_back.assign(first_gone, listing.committed.end());
    listing.committed.erase(first_gone, listing.committed.end());
  }
  return listing;
}

std::filesystem::path writer_note(const std::filesystem::path& dir) {
  return dir / ".writer";
}

std::filesystem::path writer_tokens(const std::filesystem::path& dir) {
  return dir / ".writer-tokens";
}

std::filesystem::path roll_back_marker(const std::filesystem::path& dir) {
  return dir / ".roll-back";
}

std::optional<std::int64_t> unfinished_roll_back(const std::filesystem::path& dir) {
  const auto text = read_note(roll_back_marker(dir));
  if (!text) return std::nullopt;
  // The whole name of the step, so that a marker that is cut short cannot give up more than was asked.
  const auto last = text->ends_with('\n') ? parse_step_name(text->substr(0, text->size() - 1)) : std::nullopt;
  if (!last) {
    fail_on(roll_back_marker(dir), ErrorCode::corrupt, "it names no step  (delete it to keep all steps that are left)");
  }
  return last;
}

// Its draft is named as trash, so a crash leaves no litter.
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

std::optional<std::string> read_note(const std::filesystem::path& path) {
  constexpr std::int64_t longest_note = 4096;
  return CacheWait().outlast(path, [&](Caching caching) -> std::optional<std::string> {
    if (!examine(path)) return std::nullopt;
    await_current_name(path);
    try {
      const File file = File::open_to_read(path, caching);
      return file.read_text(0, std::min(file.size(), longest_note));
    } catch (const Error& error) {
      if (error.code() == ErrorCode::not_found && !examine(path)) return std::nullopt;
      throw;
    }
  });
}

}  // namespace meshckpt::internal
