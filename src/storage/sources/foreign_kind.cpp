#include "storage/sources/foreign_kind.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <string>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/directory.hpp"
#include "storage/sources/json_walk.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::array<ForeignFormat, 5> foreign_formats{{
    {"dcp", "a PyTorch Distributed Checkpoint (DCP)"},
    {"torch_save", "a pickle file from torch.save"},
    {"orbax", "an Orbax checkpoint", true},
    {"axlearn", "an axlearn checkpoint", true},
    {"tensorflow", "a TensorFlow checkpoint", true},
}};

/// Such as "100", "step-100", "iter_0000100", "ckpt-100.index" and "epoch=3-step=100.ckpt".
std::optional<std::int64_t> step_in_name(std::string_view name) {
  const auto drop_end = [&](std::string_view end) {
    if (name.ends_with(end)) name.remove_suffix(end.size());
  };
  for (const std::string_view extension : {".tar", ".pt", ".pth", ".ckpt", ".bin", ".index"}) drop_end(extension);
  const std::string_view digits = name.substr(name.find_last_not_of("0123456789") + 1);
  std::int64_t step = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), step).ec != std::errc()) return std::nullopt;
  drop_end(digits);
  if (name.empty()) return step;
  for (const std::string_view separator : {"-", "_", "="}) drop_end(separator);
  for (const std::string_view word : {"step", "iter", "iteration", "checkpoint", "ckpt"}) {
    if (name.ends_with(word)) return step;
  }
  return std::nullopt;
}

ForeignPath foreign_at(std::string_view format, const std::filesystem::path& path) {
  const std::filesystem::path absolute = std::filesystem::absolute(path);
  const std::filesystem::path named = absolute.has_filename() ? absolute : absolute.parent_path();
  return {&foreign_format(format), named, step_in_name(named.filename().native())};
}

bool is_folder_now(const std::filesystem::path& path) {
  std::error_code unknown;
  return std::filesystem::is_directory(path, unknown);
}

bool is_file_now(const std::filesystem::path& path) {
  std::error_code unknown;
  return std::filesystem::is_regular_file(path, unknown);
}

/// DCP's writer for Hugging Face models gives each rank's pieces such a file.
bool is_dcp_shard(const std::string& name) {
  return name.starts_with("shard-") && name.find("-model-") != std::string::npos && name.ends_with(".safetensors");
}

/// A folder with safetensors is read as that, whatever else it holds.
bool holds_safetensors(const std::vector<std::string>& names) {
  const bool has_several_shards = std::ranges::count_if(names, is_dcp_shard) > 1;
  return std::ranges::any_of(names, [&](const std::string& name) {
    if (name.starts_with('.') || (has_several_shards && is_dcp_shard(name))) return false;
    return name.ends_with(".safetensors") || name.find(".safetensors.index.") != std::string::npos;
  });
}

/// Each test is for a file that the library writes last, or for a folder that gets its name last.
std::optional<ForeignPath> folder_as_foreign(const std::filesystem::path& folder,
                                             const std::vector<std::string>& names) {
  const auto has = [&](std::string_view name) { return std::ranges::count(names, name) > 0; };
  const auto is_orbax_item = [&](const std::string& name) {
    return !step_in_name(name) && name.find("orbax-checkpoint-tmp") == std::string::npos &&
           is_file_now(folder / name / "_METADATA");
  };
  if (holds_safetensors(names)) return std::nullopt;
  const bool is_from_accelerate = has("pytorch_model_fsdp_0") && is_file_now(folder / "pytorch_model_fsdp_0/.metadata");
  if ((has(".metadata") && is_file_now(folder / ".metadata")) || is_from_accelerate ||
      std::ranges::any_of(names, is_dcp_shard)) {
    return foreign_at("dcp", folder);
  }
  if (has("index") && has("gda")) return foreign_at("axlearn", folder);
  if (has("_METADATA") || has("_CHECKPOINT_METADATA")) return foreign_at("orbax", folder);
  if (has("saved_model.pb")) return foreign_at("tensorflow", folder / "variables/variables.index");
  const bool may_be_a_step = foreign_at("orbax", folder).step.has_value();
  if (may_be_a_step && std::ranges::any_of(names, is_orbax_item)) return foreign_at("orbax", folder);
  return std::nullopt;
}

/// As on object stores, Orbax can commit a step by writing a file, and then its folder has its name from the start.
bool awaits_orbax_commit(const std::filesystem::path& step) {
  const std::filesystem::path description = step / "_CHECKPOINT_METADATA";
  if (!is_file_now(description) || is_file_now(step / "commit_success.txt")) return false;
  const File file = File::open_to_read(description);
  bool is_open = false;
  // Damage is left for the reader to report.
  FirstFailure().attempt([&] {
    walk_json(file.read_text(0, std::min(file.size(), mib)), "it", [&](JsonPath path, const JsonItem& item) {
      is_open |= path.size() == 1 && path[0] == "commit_timestamp_nsecs" && item.kind == JsonItem::Kind::null;
    });
  });
  return is_open;
}

std::vector<ForeignPath> steps_among(const std::filesystem::path& folder, const std::vector<std::string>& names) {
  if (holds_safetensors(names)) return {};
  std::multimap<std::int64_t, std::string, std::greater<>> newest_first;
  for (const std::string& name : names) {
    if (const auto step = step_in_name(name); step && !name.starts_with('.')) newest_first.emplace(*step, name);
  }
  const auto is_ours = [&](const auto& step) { return is_file_now(folder / step.second / format::main_file); };
  if (std::ranges::any_of(newest_first, is_ours)) return {};
  std::vector<ForeignPath> steps;
  for (const auto& [step, name] : newest_first) {
    const std::filesystem::path path = folder / name;
    std::optional<ForeignPath> found;
    if (is_folder_now(path)) found = folder_as_foreign(path, list_names(path));
    if (is_file_now(path)) found = as_foreign(File::open_to_read(path));
    if (!found || awaits_orbax_commit(path)) continue;
    if (!steps.empty() && steps.back().step == step) {
      fail_on(folder.string(), ErrorCode::invalid_argument, "both {} and {} are step {}: name one", printable(name),
              printable(steps.back().path.filename().string()), step);
    }
    steps.push_back({found->format, found->path, step});
  }
  std::ranges::reverse(steps);
  return steps;
}

bool starts_like_torch_save(std::string_view start) {
  constexpr std::string_view magic_before_zip = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  constexpr std::size_t name_length_at = 26;
  constexpr std::size_t name_at = 30;
  if (start.starts_with('\x80')) return start.substr(0, name_at).find(magic_before_zip) != std::string_view::npos;
  if (!start.starts_with("PK\x03\x04") || start.size() < name_at) return false;
  const auto byte = [&](std::size_t at) { return std::size_t{static_cast<unsigned char>(start[at])}; };
  return start.substr(name_at, byte(name_length_at) + (byte(name_length_at + 1) << 8)).ends_with("/data.pkl");
}

}  // namespace

const ForeignFormat& foreign_format(std::string_view name) {
  const auto* const found = std::ranges::find(foreign_formats, name, &ForeignFormat::name);
  if (found == foreign_formats.end()) fail(ErrorCode::internal, "there is no format {}", name);
  return *found;
}

std::optional<ForeignPath> find_foreign(const std::filesystem::path& path) {
  if (!is_folder_now(path)) {
    const std::filesystem::path index = path.string() + ".index";
    return !is_file_now(path) && is_file_now(index) ? std::optional(foreign_at("tensorflow", index)) : std::nullopt;
  }
  const std::vector<std::string> names = list_names(path);
  if (auto found = folder_as_foreign(path, names)) return found;
  std::vector<ForeignPath> steps = steps_among(path, names);
  return steps.empty() ? std::nullopt : std::optional(std::move(steps.back()));
}

std::optional<ForeignPath> as_foreign(const File& file) {
  const std::filesystem::path& path = file.path();
  const std::int64_t size = file.size();
  const std::string start = file.read_text(0, std::min<std::int64_t>(size, 512));
  if (starts_like_torch_save(start)) return foreign_at("torch_save", path);
  if (path.filename() == ".metadata") return foreign_at("dcp", std::filesystem::absolute(path).parent_path());
  if (path.filename().string().find(".bin.index.") != std::string::npos) return foreign_at("torch_save", path);
  constexpr std::string_view table_magic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
  const std::int64_t magic_at = size - std::ssize(table_magic);
  if (path.extension() == ".index" && magic_at >= 0 && file.read_text(magic_at, size - magic_at) == table_magic) {
    return foreign_at("tensorflow", path);
  }
  return std::nullopt;
}

std::vector<ForeignPath> foreign_steps(const std::filesystem::path& folder) {
  if (!is_folder_now(folder)) return {};
  const std::vector<std::string> names = list_names(folder);
  return folder_as_foreign(folder, names) ? std::vector<ForeignPath>() : steps_among(folder, names);
}

}  // namespace meshckpt::internal
