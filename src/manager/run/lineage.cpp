#include "manager/run/lineage.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <limits>
#include <sstream>

#include "base/errors.hpp"
#include "base/hash.hpp"
#include "manager/run/run_folder.hpp"
#include "manager/run/writer_claim.hpp"
#include "storage/posix/directory.hpp"
#include "storage/posix/system_call.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::string_view run_id_note = ".run-id";
constexpr std::string_view lines_note = ".writer-lines";
/// As many as fit in a note.
constexpr std::size_t most_lines = 100;

/// What no copy of a file has. A file system may give a deleted file's number to the next, but then has times of birth.
std::string birthmark_of(const std::filesystem::path& path) {
  struct statx status {};
  if (retry_interrupted([&] { return ::statx(AT_FDCWD, path.c_str(), 0, STATX_INO | STATX_BTIME, &status); }) != 0) {
    throw system_error(errno, "examine", path);
  }
  if ((status.stx_mask & STATX_BTIME) == 0) status.stx_btime = {};
  return fmt::format("{} {}.{}", status.stx_ino, status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
}

std::string lines_as_text(const Lineage& lineage) {
  std::string text;
  for (const auto& [line, last_step] : lineage.lines) text += fmt::format("{} {}\n", line, last_step);
  return text + fmt::format("{:016x}", checksum(text));
}

}  // namespace

bool Lineage::admits(std::string_view line, std::int64_t step) const {
  return std::ranges::any_of(lines, [&](const auto& known) { return known.first == line && step <= known.second; });
}

Lineage read_lineage(const std::filesystem::path& dir) {
  Lineage lineage;
  const std::optional<std::string> id = read_note(dir / run_id_note);
  if (!id) return lineage;
  lineage.run = fmt::format("{:016x}", checksum(*id + birthmark_of(dir) + " " + birthmark_of(dir / run_id_note)));
  if (!WriterClaim::records_lines(dir)) return lineage;
  const std::string text = read_note(dir / lines_note).value_or("");
  std::istringstream words(text);
  for (std::pair<std::string, std::int64_t> line; words >> line.first >> line.second;) lineage.lines.push_back(line);
  // Damage must not bring a step back.
  if (lines_as_text(lineage) + "\n" != text) lineage.lines.clear();
  return lineage;
}

void identify_run(const std::filesystem::path& dir) {
  if (!read_note(dir / run_id_note)) write_note(dir / run_id_note, new_id());
}

void end_lines_after_unknown_writer(const std::filesystem::path& dir) {
  if (!read_note(dir / run_id_note) || WriterClaim::records_lines(dir)) return;
  remove_file(dir / lines_note);
  sync_directory(dir);
}

Lineage end_lines_at(const std::filesystem::path& dir, std::int64_t step, bool begins_line) {
  if (begins_line) identify_run(dir);
  Lineage lineage = read_lineage(dir);
  if (lineage.lines.empty() && !begins_line) return lineage;
  for (auto& [line, last_step] : lineage.lines) last_step = std::min(last_step, step);
  std::erase_if(lineage.lines, [](const auto& line) { return line.second < 0; });
  if (begins_line) lineage.lines.emplace_back(new_id(), std::numeric_limits<std::int64_t>::max());
  if (lineage.lines.size() > most_lines) lineage.lines.erase(lineage.lines.begin());
  write_note(dir / lines_note, lines_as_text(lineage));
  return lineage;
}

}  // namespace meshckpt::internal
