#include "harness/files.hpp"

#include <algorithm>
#include <fstream>
#include <random>
#include <stdexcept>

#include "harness/world.hpp"

namespace meshckpt::test {
namespace {

std::filesystem::path& scratch_path() {
  static std::filesystem::path path;
  return path;
}

}  // namespace

std::filesystem::path scratch() {
  return scratch_path();
}

std::vector<std::string> list_directory(const std::filesystem::path& directory) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(directory)) names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

std::string read_file(const std::filesystem::path& path) {
  std::string content(std::filesystem::file_size(path), '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(content.data(), std::ssize(content))) throw std::runtime_error("cannot read " + path.string());
  return content;
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  std::ofstream file(path, std::ios::binary);
  if (!file.write(content.data(), std::ssize(content)).flush())
    throw std::runtime_error("cannot write " + path.string());
}

void flip_bit(const std::filesystem::path& path, std::int64_t offset) {
  std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
  const int byte = file.seekg(offset).get();
  if (!file.seekp(offset).put(static_cast<char>(byte ^ 1)).flush()) {
    throw std::runtime_error("cannot change " + path.string());
  }
}

void detail::choose_scratch() {
  std::random_device random;
  const std::string name = "meshckpt-test-" + std::to_string(random()) + "-" + std::to_string(random());
  const std::filesystem::path path = std::filesystem::temp_directory_path() / name;
  // One rank alone: of several hosts that make it at once, one may be told both that it exists and that it does not.
  if (rank() == 0) std::filesystem::create_directories(path);
  scratch_path() = gather_all(path).front();
}

void detail::remove_scratch() {
  std::error_code ignored;
  if (rank() == 0) std::filesystem::remove_all(scratch_path(), ignored);
}

}  // namespace meshckpt::test
