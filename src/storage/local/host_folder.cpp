#include "storage/local/host_folder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <tuple>

#include "base/errors.hpp"
#include "base/hash.hpp"
#include "storage/posix/directory.hpp"

namespace meshckpt::internal {
namespace {

/// Of all that lies in the folder. It is in the folder's name, so a release never sees another version's files.
constexpr int local_layout_version = 1;
constexpr std::string_view spare_prefix = "spare.";

/// Whoever could write there could choose what a job resumes from.
bool exists_and_is_private(const std::filesystem::path& folder) {
  struct stat status {};
  if (::lstat(folder.c_str(), &status) != 0) {
    if (errno != ENOENT) throw system_error(errno, "examine", folder);
    return false;
  }
  if (S_ISDIR(status.st_mode) && status.st_uid == ::geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0)
    return true;
  fail_on(folder, ErrorCode::io, "it is not a folder that belongs to user {} alone", ::geteuid());
}

void make_private_folder(const std::filesystem::path& folder) {
  if (::mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) throw system_error(errno, "create", folder);
  (void)exists_and_is_private(folder);
}

void require_local_dir(const std::filesystem::path& dir) {
  if (!examine(dir).value_or(PathStatus{}).is_directory) fail_on(dir, ErrorCode::not_found, "there is no such folder");
}

}  // namespace

HostFolder::HostFolder(std::filesystem::path dir, std::string_view run)
    : dir_(std::move(dir)),
      path_(dir_ / fmt::format("meshckpt-{}", ::geteuid()) / fmt::format("{}.v{}", run, local_layout_version)) {}

std::filesystem::path HostFolder::step_file(std::int64_t step, std::string_view line, int rank) const {
  return path_ / fmt::format("{}.{}.{}", step, line, rank);
}

std::filesystem::path HostFolder::spare_file(std::string_view job, int rank, int number) const {
  return path_ / fmt::format("{}{}.{}.{}", spare_prefix, job, rank, number);
}

void HostFolder::make() const {
  require_local_dir(dir_);
  make_private_folder(path_.parent_path());
  make_private_folder(path_);
}

std::vector<std::string> HostFolder::checked_names() const {
  require_local_dir(dir_);
  return exists_and_is_private(path_.parent_path()) ? list_names(path_) : std::vector<std::string>();
}

std::vector<LocalFile> HostFolder::step_files() const {
  std::vector<LocalFile> files;
  for (const std::string& name : checked_names()) {
    const std::filesystem::path step_and_line = std::filesystem::path(name).stem();
    const std::string digits = step_and_line.stem();
    LocalFile file{.line = step_and_line.extension(), .path = path_ / name};
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), file.step);
    if (error != std::errc() || end != digits.data() + digits.size() || file.line.empty()) continue;
    file.line.erase(0, 1);
    files.push_back(std::move(file));
  }
  std::ranges::sort(files, {}, [](const LocalFile& file) { return std::tie(file.step, file.path); });
  return files;
}

void HostFolder::remove_spare_files(std::string_view spared) const {
  for (const std::string& name : checked_names()) {
    if (name.starts_with(spare_prefix) && !name.starts_with(fmt::format("{}{}.", spare_prefix, spared))) {
      remove_file(path_ / name);
    }
  }
}

void HostFolder::remove() const {
  (void)::rmdir(path_.c_str());
}

std::uint64_t identity_of_folder(const std::filesystem::path& dir) {
  struct stat status {};
  return ::stat(dir.c_str(), &status) == 0 ? checksum(fmt::format("{} {}", status.st_dev, status.st_ino)) : 0;
}

}  // namespace meshckpt::internal
