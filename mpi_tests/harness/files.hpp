#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace meshckpt::test {

/// Local. A directory that all ranks share: empty when a test starts, and removed after it.
/// It lies under TMPDIR, which must be on a shared file system if the ranks are on several nodes.
[[nodiscard]] std::filesystem::path scratch();

/// The names in a directory, sorted.
[[nodiscard]] std::vector<std::string> list_directory(const std::filesystem::path& directory);

[[nodiscard]] std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view content);
/// Inverts the lowest bit of one byte.
void flip_bit(const std::filesystem::path& path, std::int64_t offset);

/// For the harness's `main`.
namespace detail {

/// Collective. Makes the next test's directory.
void choose_scratch();
/// Local, once all ranks have left the test.
void remove_scratch();

}  // namespace detail
}  // namespace meshckpt::test
