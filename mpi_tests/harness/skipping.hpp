#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

namespace meshckpt::test {

[[nodiscard]] inline bool is_in_ci() {
  const char* setting = std::getenv("MESHCKPT_CI");
  return setting != nullptr && *setting != '\0';
}

}  // namespace meshckpt::test

/// Skips a test for something that this machine lacks. In CI that is a failure, since nothing else would run the test.
/// A plain `GTEST_SKIP` is for a test that another run covers, such as one with more ranks.
#define MESHCKPT_MACHINE_LACKS(what)                                                                       \
  do {                                                                                                     \
    if (::meshckpt::test::is_in_ci()) FAIL() << "CI must run this test, but the machine lacks " << (what); \
    GTEST_SKIP() << "this machine lacks " << (what);                                                       \
  } while (false)
