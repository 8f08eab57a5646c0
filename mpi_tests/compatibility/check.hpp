#pragma once

#include <cstdlib>
#include <iostream>
#include <meshckpt/meshckpt.hpp>

#define CHECK(...) check_that(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

inline void check_that(bool holds, const char* condition, int line) {
  if (holds) return;
  std::cerr << "line " << line << ": " << condition << " does not hold\n";
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

/// Stands for a generator or an iterator.
struct Counter : meshckpt::Savable {
  explicit Counter(std::int64_t start = -1) : count(start) {}

  [[nodiscard]] meshckpt::Bytes get_state() const override { return meshckpt::Value(count).encode(); }
  void set_state(std::span<const std::byte> state) override { count = meshckpt::Value::decode(state).as_int64(); }
  /// Takes the sum.
  void set_states(const std::map<int, meshckpt::Bytes>& states) override {
    count = 0;
    for (const auto& [rank, state] : states) count += meshckpt::Value::decode(state).as_int64();
  }

  std::int64_t count;
};
