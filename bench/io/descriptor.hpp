#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "base/errors.hpp"

namespace meshckpt::bench {

/// An open file. The baselines call the system themselves, so that no change to the library can slow them.
class Descriptor {
 public:
  Descriptor(std::filesystem::path path, int flags)
      : path_(std::move(path)), value_(::open(path_.c_str(), flags, 0666)) {
    check(value_ >= 0, "open");
  }
  ~Descriptor() { ::close(value_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int get() const { return value_; }
  void check(bool succeeded, const char* action) const {
    if (!succeeded) throw internal::system_error(errno, action, path_);
  }

 private:
  std::filesystem::path path_;
  int value_;
};

}  // namespace meshckpt::bench
