// The functions of the C library that the shim stands in for.

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "faults/shim/shim.hpp"

// Defines the symbol `name` under another identifier, so that it need not match the declaration in glibc's headers.
#define STAND_IN(Result, name, ...)                              \
  extern "C" Result stand_in_##name(__VA_ARGS__) __asm__(#name); \
  Result stand_in_##name(__VA_ARGS__)

#define NEXT(name)                                                                                  \
  ([] {                                                                                             \
    static const auto next = reinterpret_cast<decltype(&stand_in_##name)>(dlsym(RTLD_NEXT, #name)); \
    return next;                                                                                    \
  }())

namespace meshckpt::test::shim {
namespace {

Call on_path(const char* name, Effect effect, const char* path, int directory = AT_FDCWD) {
  return {name, effect, detail::watched_path(directory, path)};
}

Call on_file(const char* name, Effect effect, int descriptor) {
  Call call{name, effect, detail::watched_path(descriptor, nullptr)};
  if (call.path.empty()) return call;
  const long flags = ::syscall(SYS_fcntl, descriptor, F_GETFL);
  call.access_mode = static_cast<int>(flags & O_ACCMODE);
  call.bypasses_cache = (flags & O_DIRECT) != 0;
  return call;
}

Call on_paths(const char* name, const char* from, const char* to, int from_in = AT_FDCWD, int to_in = AT_FDCWD) {
  return {name, Effect::names, detail::watched_path(from_in, from), detail::watched_path(to_in, to)};
}

Call on_open(int directory, const char* path, int flags) {
  const bool creates = (flags & O_CREAT) != 0;
  return on_path(creates ? "create" : "open", creates ? Effect::names : Effect::none, path, directory);
}

/// `perform` makes the real call, as the verdict says.
template <class Perform>
auto pass_transfer(const Call& call, Perform perform) {
  if (call.path.empty()) return perform(Verdict{});
  using Result = decltype(perform(Verdict{}));
  Result failure{};
  if constexpr (!std::is_pointer_v<Result>) failure = -1;
  const Verdict verdict = detail::judge(call);
  const Result result = verdict.error_number != 0 ? failure : perform(verdict);
  const int error_number = verdict.error_number != 0 ? verdict.error_number : errno;
  detail::trace(call, result != failure);
  errno = error_number;
  return result;
}

template <class Function, class... Arguments>
auto pass(const Call& call, Function function, Arguments... arguments) {
  return pass_transfer(call, [&](const Verdict&) { return function(arguments...); });
}

std::size_t part_of(std::size_t bytes, bool cut_short) {
  return cut_short ? (bytes + 1) / 2 : bytes;
}

template <class Function>
ssize_t pass_vector(const Call& call, Function function, int file, const iovec* parts, int count, off_t offset) {
  return pass_transfer(call, [&](const Verdict& verdict) {
    if (!verdict.cut_short || count == 0) return function(file, parts, count, offset);
    const iovec half{parts->iov_base, part_of(parts->iov_len, true)};
    return function(file, &half, 1, offset);
  });
}

template <class Function, class Subject>
int pass_statfs(const Call& call, Function function, Subject subject, struct statfs* status) {
  const int result = pass(call, function, subject, status);
  if (result == 0 && !call.path.empty() && detail::poses_as() != 0) status->f_type = detail::poses_as();
  return result;
}

}  // namespace

STAND_IN(int, open, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  return pass_transfer(on_open(AT_FDCWD, path, flags), [&](const Verdict& verdict) {
    return NEXT(open)(verdict.opens_instead.empty() ? path : verdict.opens_instead.c_str(), flags, mode);
  });
}

STAND_IN(int, openat, int directory, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  return pass(on_open(directory, path, flags), NEXT(openat), directory, path, flags, mode);
}

STAND_IN(int, close, int file) {
  bool closed = false;
  const int result = pass_transfer(on_file("close", Effect::none, file), [&](const Verdict&) {
    closed = true;
    return NEXT(close)(file);
  });
  // Linux frees the descriptor even when it reports a failure.
  if (!closed) NEXT(close)(file);
  return result;
}

STAND_IN(ssize_t, read, int file, void* out, std::size_t bytes) {
  return pass_transfer(on_file("read", Effect::read, file), [&](const Verdict& verdict) {
    return NEXT(read)(file, out, part_of(bytes, verdict.cut_short));
  });
}

STAND_IN(ssize_t, pread, int file, void* out, std::size_t bytes, off_t offset) {
  Call call = on_file("read", Effect::read, file);
  call.offset = offset;
  return pass_transfer(call, [&](const Verdict& verdict) {
    const ssize_t done = NEXT(pread)(file, out, part_of(bytes, verdict.cut_short), offset);
    if (verdict.reads_zeros && done > 0) std::memset(out, 0, done);
    return done;
  });
}

STAND_IN(ssize_t, preadv, int file, const iovec* parts, int count, off_t offset) {
  return pass_vector(on_file("read", Effect::read, file), NEXT(preadv), file, parts, count, offset);
}

STAND_IN(ssize_t, write, int file, const void* data, std::size_t bytes) {
  return pass_transfer(on_file("write", Effect::write, file), [&](const Verdict& verdict) {
    return NEXT(write)(file, data, part_of(bytes, verdict.cut_short));
  });
}

STAND_IN(ssize_t, pwrite, int file, const void* data, std::size_t bytes, off_t offset) {
  return pass_transfer(on_file("write", Effect::write, file), [&](const Verdict& verdict) {
    return NEXT(pwrite)(file, data, part_of(bytes, verdict.cut_short), offset);
  });
}

STAND_IN(ssize_t, pwritev, int file, const iovec* parts, int count, off_t offset) {
  return pass_vector(on_file("write", Effect::write, file), NEXT(pwritev), file, parts, count, offset);
}

STAND_IN(off_t, lseek, int file, off_t offset, int whence) {
  return pass(on_file("seek", Effect::none, file), NEXT(lseek), file, offset, whence);
}

STAND_IN(int, fsync, int file) {
  return pass(on_file("sync", Effect::store, file), NEXT(fsync), file);
}

STAND_IN(int, fdatasync, int file) {
  return pass(on_file("sync", Effect::store, file), NEXT(fdatasync), file);
}

STAND_IN(int, sync_file_range, int file, off_t offset, off_t bytes, unsigned flags) {
  return pass(on_file("start_writeback", Effect::store, file), NEXT(sync_file_range), file, offset, bytes, flags);
}

STAND_IN(int, fallocate, int file, int mode, off_t offset, off_t bytes) {
  return pass(on_file("fallocate", Effect::store, file), NEXT(fallocate), file, mode, offset, bytes);
}

STAND_IN(int, ftruncate, int file, off_t bytes) {
  return pass(on_file("truncate", Effect::store, file), NEXT(ftruncate), file, bytes);
}

STAND_IN(int, flock, int file, int operation) {
  return pass(on_file("lock", Effect::none, file), NEXT(flock), file, operation);
}

STAND_IN(int, fcntl, int file, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  const bool locks = command == F_SETLK || command == F_SETLKW;
  return pass(on_file(locks ? "lock" : "fcntl", Effect::none, file), NEXT(fcntl), file, command, argument);
}

STAND_IN(int, stat, const char* path, struct stat* status) {
  return pass(on_path("stat", Effect::none, path), NEXT(stat), path, status);
}

STAND_IN(int, lstat, const char* path, struct stat* status) {
  return pass(on_path("stat", Effect::none, path), NEXT(lstat), path, status);
}

STAND_IN(int, fstat, int file, struct stat* status) {
  return pass(on_file("stat", Effect::none, file), NEXT(fstat), file, status);
}

STAND_IN(int, statfs, const char* path, struct statfs* status) {
  return pass_statfs(on_path("statfs", Effect::none, path), NEXT(statfs), path, status);
}

STAND_IN(int, fstatfs, int file, struct statfs* status) {
  return pass_statfs(on_file("statfs", Effect::none, file), NEXT(fstatfs), file, status);
}

STAND_IN(int, access, const char* path, int mode) {
  return pass(on_path("access", Effect::none, path), NEXT(access), path, mode);
}

STAND_IN(char*, realpath, const char* path, char* out) {
  // dlsym may find an old version of it, which cannot allocate.
  return pass_transfer(on_path("realpath", Effect::none, path), [&](const Verdict&) {
    return out == nullptr ? ::canonicalize_file_name(path) : NEXT(realpath)(path, out);
  });
}

STAND_IN(DIR*, opendir, const char* path) {
  return pass(on_path("open", Effect::none, path), NEXT(opendir), path);
}

STAND_IN(dirent*, readdir, DIR* directory) {
  return pass(on_file("list", Effect::none, ::dirfd(directory)), NEXT(readdir), directory);
}

STAND_IN(int, mkdir, const char* path, mode_t mode) {
  return pass(on_path("mkdir", Effect::names, path), NEXT(mkdir), path, mode);
}

STAND_IN(int, link, const char* from, const char* to) {
  return pass(on_paths("link", from, to), NEXT(link), from, to);
}

STAND_IN(int, rename, const char* from, const char* to) {
  return pass(on_paths("rename", from, to), NEXT(rename), from, to);
}

STAND_IN(int, renameat2, int from_in, const char* from, int to_in, const char* to, unsigned flags) {
  const Call call = on_paths((flags & RENAME_EXCHANGE) != 0 ? "exchange" : "rename", from, to, from_in, to_in);
  return pass(call, NEXT(renameat2), from_in, from, to_in, to, flags);
}

STAND_IN(int, unlink, const char* path) {
  return pass(on_path("remove", Effect::names, path), NEXT(unlink), path);
}

STAND_IN(int, unlinkat, int directory, const char* path, int flags) {
  return pass(on_path("remove", Effect::names, path, directory), NEXT(unlinkat), directory, path, flags);
}

STAND_IN(int, rmdir, const char* path) {
  return pass(on_path("remove", Effect::names, path), NEXT(rmdir), path);
}

STAND_IN(int, remove, const char* path) {
  return pass(on_path("remove", Effect::names, path), NEXT(remove), path);
}

}  // namespace meshckpt::test::shim
