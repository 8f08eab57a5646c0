#pragma once

#include <cstdlib>
#include <map>
#include <string>
#include <utility>

namespace meshckpt::test {

/// Sets environment variables, and removes them when it ends.
class Variables {
 public:
  using Map = std::map<std::string, std::string>;

  explicit Variables(Map values) : values_(std::move(values)) {
    for (const auto& [name, value] : values_) ::setenv(name.c_str(), value.c_str(), 1);
  }
  ~Variables() {
    for (const auto& [name, value] : values_) ::unsetenv(name.c_str());
  }
  Variables(const Variables&) = delete;
  Variables& operator=(const Variables&) = delete;

 private:
  Map values_;
};

}  // namespace meshckpt::test
