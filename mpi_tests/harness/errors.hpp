#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "meshckpt/error.hpp"

namespace meshckpt::test {

using Phrases = std::initializer_list<std::string_view>;

/// Local. What `work` throws, if anything.
[[nodiscard]] std::optional<Error> error_of(const std::function<void()>& work);

/// Local. Whether `work` throws an `Error` with this code, and with each of `phrases` in its message.
[[nodiscard]] ::testing::AssertionResult fails(ErrorCode code, const std::function<void()>& work, Phrases phrases = {});

/// Collective. As `fails`, and the errors of all ranks must be equal.
[[nodiscard]] ::testing::AssertionResult fails_everywhere(ErrorCode code, const std::function<void()>& work,
                                                          Phrases phrases = {});

}  // namespace meshckpt::test
