#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "group/carried/carrier.hpp"

namespace meshckpt::internal {

/// Local. `meshckpt_open_carrier` of the library at `library`, which stays loaded.
[[nodiscard]] std::unique_ptr<Carrier> load_carrier(const std::filesystem::path& library, const std::string& devices);

}  // namespace meshckpt::internal
