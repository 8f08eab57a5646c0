#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <string_view>

#include "meshckpt/error.hpp"
#include "storage/posix/file.hpp"

/// What keeps a host's caches from turning into a wrong answer. For a while after another host has changed a name, this
/// one may resolve it to the old file, to ENOENT or to ESTALE, and it may hold pages that are out of date.
namespace meshckpt::internal {

/// Returns once `path` leads where the server says that it does, which a listing of its folder tells. After ten seconds
/// it gives up, and throws `io` if the name is listed and still cannot be reached. On local storage it does nothing.
void await_current_name(const std::filesystem::path& path);
/// The same for all names in a folder, with one listing.
void await_current_names_in(const std::filesystem::path& folder);

/// ESTALE is `io`.
[[nodiscard]] inline bool may_come_from_a_cache(const Error& error) {
  return error.code() == ErrorCode::corrupt || error.code() == ErrorCode::not_found || error.code() == ErrorCode::io;
}

/// Repeats a reading until no cache can be the cause of its failure. All readings through one object share one wait,
/// on whichever threads they are.
class CacheWait {
 public:
  /// Whether another rank has seen the file. If not, a name that its folder does not list is missing without a wait.
  enum class Existence { known, unknown };

  explicit CacheWait(Existence existence = Existence::known) : existence_(existence) {}

  /// Calls `read` with `Caching::allowed`, and after a failure with `Caching::bypassed`: on local storage once, for
  /// `corrupt` alone; elsewhere until the caches have had time to expire. `read` must open `path` anew each time.
  template <class Read>
  auto outlast(const std::filesystem::path& path, Read read) {
    for (Caching caching = Caching::allowed;; caching = Caching::bypassed) {
      const bool is_final = caching == Caching::bypassed && is_over();
      try {
        return read(caching);
      } catch (const Error& error) {
        if (is_final || !wait_for_another_try(path, error)) throw;
      }
    }
  }

  /// Whether all that was cached at the first failure has expired.
  [[nodiscard]] bool is_over() const { return std::chrono::steady_clock::now() >= end_.load(); }

 private:
  [[nodiscard]] bool wait_for_another_try(const std::filesystem::path& path, const Error& error);

  Existence existence_;
  std::atomic<std::chrono::steady_clock::time_point> end_ = std::chrono::steady_clock::time_point::max();
  std::atomic<std::chrono::milliseconds> pause_ = std::chrono::milliseconds(2);
};

/// Ends the message of a rank that has waited in vain for a file.
inline constexpr std::string_view not_shared =
    "another rank does not see it there: the ranks do not share this folder. Choose one on a file system that all of "
    "their hosts mount";

/// Creates an empty file in a folder that rank 0 has just made. If this host never sees that, the error says so.
[[nodiscard]] File create_in_new_folder(const std::filesystem::path& path);
/// Opens a file that another rank has just made, likewise.
[[nodiscard]] File join_in_writing(const std::filesystem::path& path);

}  // namespace meshckpt::internal
