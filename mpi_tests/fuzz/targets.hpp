#pragma once

#include <map>
#include <string>
#include <string_view>

namespace meshckpt::test {

/// Gives any bytes to one parser, and returns whether it took them. Throws if the parser breaks its contract.
using FuzzTarget = bool (*)(std::string_view input);

/// By name, which is also that of the target's folder under cases/.
[[nodiscard]] const std::map<std::string, FuzzTarget>& fuzz_targets();

}  // namespace meshckpt::test
