#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "harness/harness.hpp"
#include "meshckpt/save.hpp"
#include "storage/sources/safetensors_bytes.hpp"

/// Runs the meshckpt command, with `scratch()` as its working directory.
namespace meshckpt::test {

using Words = std::vector<std::string>;

struct Outcome {
  /// The exit status, or minus the signal that ended it.
  int status = 0;
  std::string out;
  std::string err;
  std::int64_t peak_memory_bytes = 0;

  /// Whether it ended with `expected`, and printed each of `phrases` on either stream.
  [[nodiscard]] ::testing::AssertionResult is(int expected, Phrases phrases = {}) const;
  /// The part of the JSON report at `pointer`, such as "/steps/0", with sorted keys and without spaces.
  [[nodiscard]] std::string json(const std::string& pointer) const;
};

struct Launch {
  /// What stands before the command, such as a launcher.
  Words prefix = {};
  /// A file to take the place of standard error, or of standard output.
  std::string err_path = {};
  std::string out_path = {};
};

class Process {
 public:
  Process(const Words& arguments, const Launch& launch);
  [[nodiscard]] pid_t id() const noexcept { return id_; }
  [[nodiscard]] Outcome wait() const;

 private:
  pid_t id_ = -1;
};

Outcome command(const Words& arguments, const Launch& launch = {});
Outcome command_on_three_ranks(const Words& arguments);

/// A tensor to save, with its elements.
struct Weights {
  std::string name;
  DType dtype;
  Shape shape;
  std::string bytes;

  friend bool operator==(const Weights&, const Weights&) = default;
};

[[nodiscard]] Weights patterned(const std::string& name, DType dtype, const Shape& shape, std::uint64_t seed = 0);

template <class T>
[[nodiscard]] Weights vector_of(const std::string& name, const std::vector<T>& elements) {
  return {name, dtype_of<T>(), {std::ssize(elements)}, bytes_of(elements)};
}

/// All paths here are within `scratch()`. `add_more` adds entries that are not tensors.
void save_weights(const std::string& path, std::vector<Weights> tensors, const SaveOptions& options = {},
                  const std::function<void(State&)>& add_more = {});
/// Sorted by name.
[[nodiscard]] std::vector<Weights> load_weights(const std::string& path);
/// Flips a bit in a byte of a stored tensor.
void damage_tensor(const std::string& path, const std::string& name, std::int64_t byte);

}  // namespace meshckpt::test
