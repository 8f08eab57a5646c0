#include "faults/shim/shim.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <mutex>
#include <string_view>
#include <utility>

namespace meshckpt::test::shim {
namespace {

struct Shared {
  std::mutex mutex;
  Settings settings;
  Hook hook;
  int journal = -1;
};

Shared& shared() {
  static auto* instance = new Shared;  // never destroyed: file calls go on during exit
  return *instance;
}

std::atomic<bool> is_on = false;
thread_local bool is_inside = false;

/// While it lives, this thread's file calls are the shim's own.
class Inside {
 public:
  Inside() : was_inside_(std::exchange(is_inside, true)) {}
  ~Inside() {
    is_inside = was_inside_;
    errno = error_number_;
  }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;

 private:
  bool was_inside_;
  int error_number_ = errno;
};

std::string path_of(int descriptor) {
  const std::string link = descriptor == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/" + std::to_string(descriptor);
  std::array<char, PATH_MAX> text{};
  return ::readlink(link.c_str(), text.data(), text.size() - 1) < 0 ? "" : text.data();
}

int refusal_of(const Call& call, const Lacks& lacks) {
  const std::string_view name = call.name;
  if (lacks.locks && name == "lock") return ENOSYS;
  if (lacks.fallocate && name == "fallocate") return EOPNOTSUPP;
  if (lacks.hard_links && name == "link") return EPERM;
  if (lacks.exchange && name == "exchange") return EINVAL;
  struct stat status {};
  if (lacks.directory_sync && name == "sync" && ::stat(call.path.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) {
    return EINVAL;
  }
  return 0;
}

}  // namespace

void configure(Settings settings) {
  const Inside inside;
  const std::scoped_lock lock(shared().mutex);
  if (shared().journal >= 0) ::close(shared().journal);
  shared().journal = ::open(settings.journal.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  is_on = !settings.folder.empty();
  shared().settings = std::move(settings);
}

void set_hook(Hook hook) {
  const std::scoped_lock lock(shared().mutex);
  shared().hook = std::move(hook);
}

void note(const std::string& line) {
  const Inside inside;
  const std::scoped_lock lock(shared().mutex);
  const std::string text = std::to_string(shared().settings.rank) + "\t" + line + "\n";
  [[maybe_unused]] const auto written = ::write(shared().journal, text.data(), text.size());
}

std::string detail::watched_path(int descriptor, const char* path) {
  if (!is_on || is_inside) return {};
  const Inside inside;
  std::string full = path != nullptr && path[0] == '/' ? path : path_of(descriptor);
  if (path != nullptr && path[0] != '/') full += std::string("/") + path;
  const std::scoped_lock lock(shared().mutex);
  const std::string& folder = shared().settings.folder;
  return full == folder || full.starts_with(folder + "/") ? full : "";
}

Verdict detail::judge(const Call& call) {
  const Inside inside;
  std::unique_lock lock(shared().mutex);
  const Hook hook = shared().hook;
  const Lacks lacks = shared().settings.lacks;
  lock.unlock();
  Verdict verdict = hook ? hook(call) : Verdict{};
  if (verdict.error_number == 0) verdict.error_number = refusal_of(call, lacks);
  return verdict;
}

void detail::trace(const Call& call, bool succeeded) {
  constexpr std::array<const char*, 5> effects = {"none", "read", "write", "store", "names"};
  {
    const std::scoped_lock lock(shared().mutex);
    if (!shared().settings.traces) return;
  }
  note(std::string("call\t") + call.name + "\t" + effects.at(static_cast<std::size_t>(call.effect)) + "\t" +
       (succeeded ? "ok" : "failed") + "\t" + call.path + "\t" + call.target);
}

long detail::poses_as() {
  const std::scoped_lock lock(shared().mutex);
  return shared().settings.poses_as;
}

}  // namespace meshckpt::test::shim
