#include "storage/sources/model_folder.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "storage/posix/file.hpp"
#include "storage/sources/keras_format.hpp"
#include "storage/sources/safetensors_format.hpp"

namespace meshckpt::internal {
namespace {

/// The names in a folder, less hidden ones such as the "._NAME" that macOS leaves.
class FolderNames {
 public:
  explicit FolderNames(const std::filesystem::path& folder) {
    std::error_code error;
    for (std::filesystem::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
      std::string name = at->path().filename().string();
      if (!name.starts_with('.')) names_.insert(std::move(name));
    }
    if (error) throw system_error(error.value(), "list", folder);
  }

  [[nodiscard]] bool has(std::string_view name) const { return names_.contains(name); }

  [[nodiscard]] std::vector<std::string> like(std::string_view prefix, std::string_view suffix) const {
    std::vector<std::string> found;
    std::ranges::copy_if(names_, std::back_inserter(found),
                         [&](const std::string& name) { return name.starts_with(prefix) && name.ends_with(suffix); });
    return found;
  }

 private:
  std::set<std::string, std::less<>> names_;
};

/// As in "model-00002-of-00003.safetensors".
bool is_one_of_several_shards(const std::string& name) {
  const std::string stem = std::filesystem::path(name).stem().string();
  const std::size_t of = stem.rfind("-of-");
  if (of == std::string::npos) return false;
  const std::string total = stem.substr(of + 4);
  const std::size_t digits = total.find_first_not_of('0');
  return digits != std::string::npos && total.find_first_not_of("0123456789") == std::string::npos &&
         total.substr(digits) != "1";
}

std::string only_model(const std::filesystem::path& folder, const std::vector<std::string>& found) {
  if (found.size() > 1) {
    fail_on(folder.string(), ErrorCode::invalid_argument, "it holds several models, such as {} and {}: name one",
            printable(found[0]), printable(found[1]));
  }
  return found[0];
}

/// What stands for a folder without safetensors: torch.save files as transformers names them, or the only checkpoint.
std::optional<std::string> choose_other_weights(const FolderNames& names) {
  for (const std::string_view usual : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (names.has(usual)) return std::string(usual);
  }
  std::vector<std::string> found;
  for (const std::string_view extension : {".pt", ".pth", ".pth.tar", ".ckpt", ".index"}) {
    std::ranges::copy(names.like("", extension), std::back_inserter(found));
  }
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

std::optional<std::string> choose_weights(const std::filesystem::path& folder, const FolderNames& names) {
  for (const std::string_view usual : {safetensors::single_file_name, safetensors::index_file_name}) {
    if (names.has(usual)) return std::string(usual);
  }
  std::vector<std::string> found = names.like("", ".safetensors.index.json");
  if (found.empty()) found = names.like("", ".safetensors");
  if (found.empty()) return choose_other_weights(names);
  if (std::ranges::all_of(found, is_one_of_several_shards)) {
    // As in "model.safetensors.index.fp16.json".
    std::vector<std::string> variants = names.like("", ".json");
    std::erase_if(variants,
                  [](const std::string& name) { return name.find(".safetensors.index.") == std::string::npos; });
    if (!variants.empty()) found = std::move(variants);
  }
  if (std::ranges::all_of(found, is_one_of_several_shards)) {
    fail_on(folder.string(), ErrorCode::corrupt, "it holds shards, such as {}, but their index {} is missing",
            printable(found[0]), safetensors::index_file_name);
  }
  return only_model(folder, found);
}

std::optional<std::string> choose_keras_weights(const std::filesystem::path& folder, const FolderNames& names) {
  for (const std::string_view usual : {keras::weights_name, keras::index_name}) {
    if (names.has(usual)) return std::string(usual);
  }
  std::vector<std::string> found = names.like("", keras::index_extension);
  const std::vector<std::string> first_shards = names.like("", keras::first_shard_ending);
  if (found.empty() && !first_shards.empty()) {
    fail_on(folder.string(), ErrorCode::corrupt, "it holds shards, such as {}, but their index *{} is missing",
            printable(first_shards[0]), keras::index_extension);
  }
  if (found.empty()) found = names.like("", keras::weights_extension);
  std::ranges::copy(names.like("", keras::archive_extension), std::back_inserter(found));
  return found.empty() ? std::nullopt : std::optional(only_model(folder, found));
}

std::filesystem::path cached_snapshot(const std::filesystem::path& repository) {
  const std::filesystem::path snapshots = repository / "snapshots";
  const FolderNames revisions(snapshots);
  std::error_code unknown;
  if (std::filesystem::exists(repository / "refs/main", unknown)) {
    const File reference = File::open_to_read(repository / "refs/main");
    std::string revision = reference.read_text(0, std::min<std::int64_t>(reference.size(), 256));
    revision.erase(revision.find_last_not_of(" \r\n") + 1);
    if (revisions.has(revision)) return snapshots / revision;
  }
  const std::vector<std::string> all = revisions.like("", "");
  if (all.size() == 1) return snapshots / all[0];
  fail_on(snapshots.string(), ErrorCode::invalid_argument, "it holds {} revisions, and none is main: name one",
          all.size());
}

[[noreturn]] void explain_folder_without_weights(const std::filesystem::path& folder, const FolderNames& names) {
  if (!names.like("part-", ".h5").empty()) {
    fail_on(folder.string(), ErrorCode::corrupt, "it holds parts of a checkpoint, but state.h5 is missing");
  }
  if (!names.like("", ".distcp").empty()) {
    fail_on(folder.string(), ErrorCode::corrupt,
            "it holds chunks of a DCP checkpoint, but no .metadata: the save did not finish, or a copy left that "
            "hidden file behind");
  }
  for (const std::string_view extension : {".bin", ".pt", ".pth", ".ckpt", ".pkl"}) {
    if (const auto found = names.like("", extension); !found.empty()) {
      fail_on(folder.string(), ErrorCode::unsupported,
              "it holds pickle files such as {}, but no safetensors and no numbered steps: give the path of one file",
              printable(found[0]));
    }
  }
  if (const auto steps = names.like("step_", ""); !steps.empty()) {
    fail_on(folder.string(), ErrorCode::not_found, "this is a run folder: name one of its steps, such as {}",
            printable(steps[0]));
  }
  fail_on(
      folder.string(), ErrorCode::not_found,
      "not a checkpoint: it holds no state.h5, no safetensors file, and no step of another library that is named like "
      "step-100  (if it is a run, give the path of one of its checkpoints)");
}

}  // namespace

std::filesystem::path weights_in_folder(const std::filesystem::path& folder) {
  std::filesystem::path model = folder;
  FolderNames names(model);
  if (names.has("snapshots") && names.has("blobs")) {
    model = cached_snapshot(folder);
    names = FolderNames(model);
  }
  if (const auto name = choose_weights(model, names)) return model / *name;
  if (const auto name = choose_keras_weights(model, names)) return model / *name;
  explain_folder_without_weights(model, names);
}

}  // namespace meshckpt::internal
