#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <memory>

#include "meshckpt/device.hpp"
#include "meshckpt/save.hpp"

namespace meshckpt::test {

/// The memory under test. Most pieces lie in it, and the rest in plain host memory.
struct TestMemory {
  Memory kind = Memory::host;
  std::function<std::shared_ptr<void>(std::size_t bytes)> allocate = {};
  /// Between it and host memory, either way. Done when it returns.
  std::function<void(void* to, const void* from, std::size_t bytes)> copy = {};
  DeviceOptions options = {};

  [[nodiscard]] static TestMemory host();
};

/// Collective. Saves random states from one random mesh, restores them on another, and compares the file and every
/// rank's memory with a serial reference. A failure is shrunk, and its scenario is printed.
///
/// MESHCKPT_TEST_SEED picks other cases, and MESHCKPT_TEST_CASES replaces `cases`.
[[nodiscard]] ::testing::AssertionResult check_round_trips(Writer writer, int cases,
                                                           const TestMemory& memory = TestMemory::host());

/// Collective. The same through the local tier, with the ranks on random hosts, of which some are lost on the way.
[[nodiscard]] ::testing::AssertionResult check_local_round_trips(int cases,
                                                                 const TestMemory& memory = TestMemory::host());

}  // namespace meshckpt::test
