#pragma once

#include <linux/magic.h>

#include <functional>
#include <string>

/// A library that stands before the C library and sees every file call of the process, those of HDF5, MPI-IO and
/// std::filesystem too. It touches only calls on paths under the watched folder. It needs glibc 2.33 or later.
namespace meshckpt::test::shim {

/// What many cluster file systems lack.
struct Lacks {
  bool locks = false;
  bool fallocate = false;
  bool hard_links = false;
  bool exchange = false;
  bool directory_sync = false;

  static Lacks everything() { return {true, true, true, true, true}; }
};

struct Settings {
  /// Absolute, with no symbolic link in it. Empty turns the shim off.
  std::string folder = {};
  Lacks lacks = {};
  /// The type that `statfs` reports, or 0 for the real one. So a test in memory makes the calls that it would on a
  /// disk.
  long poses_as = EXT4_SUPER_MAGIC;
  /// A file that all ranks append to, one line of tab-separated fields at a time, and how this rank's lines start.
  std::string journal = {};
  int rank = 0;
  /// Whether every call goes to the journal.
  bool traces = false;
};

enum class Effect {
  none,   ///< Looks, opens or closes.
  read,   ///< Reads bytes.
  write,  ///< Writes bytes.
  store,  ///< Resizes or syncs.
  names,  ///< Makes, moves or removes a name.
};

struct Call {
  const char* name = "";
  Effect effect = Effect::none;
  std::string path = {};
  /// The new name, of a rename or a link.
  std::string target = {};
  /// Of a call on a descriptor: O_RDONLY, O_WRONLY or O_RDWR, and whether it is set to O_DIRECT.
  int access_mode = 0;
  bool bypasses_cache = false;
  /// Of a `pread`.
  long offset = 0;
};

struct Verdict {
  /// If not 0, the call fails with it.
  int error_number = 0;
  /// A read or a write transfers only half.
  bool cut_short = false;
  /// A `pread` gives zeros, as from stale pages.
  bool reads_zeros = false;
  /// If not empty, an `open` gets this file, as from a stale name.
  std::string opens_instead = {};
};

/// Runs before each call, on the caller's thread. Its own file calls are left alone.
using Hook = std::function<Verdict(const Call&)>;

void configure(Settings settings);
/// An empty hook removes the one before.
void set_hook(Hook hook);
/// Appends a line to the journal at once, so that it survives a kill.
void note(const std::string& line);

/// For the intercepting functions.
namespace detail {

/// The path that a call names, or nothing unless it is watched. A null `path` means the descriptor itself.
[[nodiscard]] std::string watched_path(int descriptor, const char* path);
[[nodiscard]] Verdict judge(const Call& call);
void trace(const Call& call, bool succeeded);
[[nodiscard]] long poses_as();

}  // namespace detail
}  // namespace meshckpt::test::shim
