#include "manager/run/writer_claim.hpp"

#include <unistd.h>

#include <algorithm>
#include <optional>

#include "base/errors.hpp"
#include "base/host_name.hpp"
#include "base/text.hpp"
#include "manager/run/run_folder.hpp"
#include "meshckpt/version.h"
#include "storage/posix/caches.hpp"
#include "storage/posix/directory.hpp"
#include "storage/posix/file.hpp"

namespace meshckpt::internal {
namespace {

/// Releases before 0.4 do not say which they are.
constexpr std::string_view release_follows = ", meshckpt ";

}  // namespace

// The ID is also for a person who wonders which job that is.
WriterClaim::WriterClaim(std::filesystem::path dir)
    : dir_(std::move(dir)),
      token_(new_id()),
      id_(fmt::format("{} (process {} on {}{}{}.{})", token_, ::getpid(), host_name(), release_follows,
                      MESHCKPT_VERSION_MAJOR, MESHCKPT_VERSION_MINOR)) {}

bool WriterClaim::records_lines(const std::filesystem::path& dir) {
  await_current_name(writer_note(dir));
  return read_note(writer_note(dir)).value_or("").find(release_follows) != std::string::npos;
}

void WriterClaim::take() const {
  write_note(writer_note(dir_), id_);
}

void WriterClaim::check(bool is_long_run) const {
  if (!is_long_run || is_on_local_storage(dir_)) return check_note();
  const std::scoped_lock lock(mutex_);
  if (token_counts_ && token_stands()) return;
  token_counts_ = false;
  // Before the note is read, so that a writer which comes after that finds it.
  FirstFailure().attempt([this] {
    make_directory(writer_tokens(dir_));
    File::create(writer_tokens(dir_) / token_).close();
  });
  check_note();
  token_counts_ = true;
}

bool WriterClaim::token_stands() const {
  bool stands = false;
  FirstFailure().attempt([&] {
    // A writer of a release without tokens changes the note alone.
    const File note = File::open_to_read(writer_note(dir_));
    stands =
        note.read_text(0, std::ssize(id_)) == id_ && std::ranges::count(list_names(writer_tokens(dir_)), token_) > 0;
  });
  return stands;
}

void WriterClaim::check_note() const {
  std::optional<std::string> note = read_note(writer_note(dir_));
  if (!note) {
    // Another host may just have replaced it.
    await_current_name(writer_note(dir_));
    note = read_note(writer_note(dir_));
  }
  if (!note) {
    // Nobody else has claimed it: a cleaner of scratch space has been here, or the folder was deleted.
    make_directories(dir_);
    take();
  } else if (*note != id_ + "\n") {
    fail_on(dir_, ErrorCode::conflict,
            "another job has taken this run folder over: {}  (a job that only reads should set read_only)",
            printable(note->substr(0, note->find('\n'))));
  }
}

}  // namespace meshckpt::internal
