#include "storage/sources/foreign_kind.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <string>

#include "base/errors.hpp"
#include "storage/sources/zip_format.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::array<ForeignFormat, 5> foreign_formats{{
    {"dcp", "a PyTorch Distributed Checkpoint (DCP)"},
    {"torch_save", "a pickle file from torch.save"},
    {"orbax", "an Orbax checkpoint", true},
    {"axlearn", "an axlearn checkpoint", true},
    {"tensorflow", "a TensorFlow checkpoint", true},
}};

/// The number that starts at `at`, unless a letter follows it, as in "10k".
std::optional<NumberedName> number_at(std::string_view name, std::size_t at) {
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  if (at >= name.size() || !is_digit(name[at])) return std::nullopt;
  NumberedName found{.prefix = std::string(name.substr(0, at))};
  const auto [end, error] = std::from_chars(name.data() + at, name.data() + name.size(), found.step);
  const std::string_view rest = name.substr(end - name.data());
  if (error != std::errc() || (!rest.empty() && std::isalpha(static_cast<unsigned char>(rest[0])) != 0)) {
    return std::nullopt;
  }
  std::erase_if(found.prefix, is_digit);
  return found;
}

ForeignPath foreign_at(std::string_view format, const std::filesystem::path& path) {
  const std::filesystem::path absolute = std::filesystem::absolute(path);
  const std::filesystem::path named = absolute.has_filename() ? absolute : absolute.parent_path();
  const std::optional<NumberedName> numbered = step_in_name(named);
  return {&foreign_format(format), named, numbered ? std::optional(numbered->step) : std::nullopt};
}

/// DCP's writer for Hugging Face models gives each rank's pieces such a file.
bool is_dcp_shard(const std::string& name) {
  return name.starts_with("shard-") && name.find("-model-") != std::string::npos && name.ends_with(".safetensors");
}

bool starts_like_torch_save(std::string_view start) {
  constexpr std::string_view magic_before_zip = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  constexpr std::size_t magic_within = 30;
  if (start.starts_with('\x80')) return start.substr(0, magic_within).find(magic_before_zip) != std::string_view::npos;
  return zip::first_name(start).ends_with("/data.pkl");
}

}  // namespace

const ForeignFormat& foreign_format(std::string_view name) {
  const auto* const found = std::ranges::find(foreign_formats, name, &ForeignFormat::name);
  if (found == foreign_formats.end()) fail(ErrorCode::internal, "there is no format {}", name);
  return *found;
}

bool is_folder_now(const std::filesystem::path& path) {
  std::error_code unknown;
  return std::filesystem::is_directory(path, unknown);
}

bool is_file_now(const std::filesystem::path& path) {
  std::error_code unknown;
  return std::filesystem::is_regular_file(path, unknown);
}

bool is_unfinished_orbax_name(std::string_view name) {
  return name.find(".orbax-checkpoint-tmp") != std::string_view::npos || name.ends_with(".partial_save");
}

std::optional<NumberedName> step_in_name(const std::filesystem::path& path) {
  std::string name = path.filename().string();
  for (const std::string_view extension : foreign_extensions) {
    if (name.ends_with(extension)) name.resize(name.size() - extension.size());
  }
  for (const std::string_view word : {"step", "iteration", "iter", "checkpoint", "ckpt"}) {
    const std::size_t start = name.rfind(word);
    if (start == std::string::npos) continue;
    const std::size_t end = start + word.size();
    if (auto found = number_at(name, name.find_first_of("-_=", end) == end ? end + 1 : end)) return found;
  }
  // Orbax's manager takes any prefix.
  const std::size_t digits = name.find_last_not_of("0123456789") + 1;
  const bool is_step = digits == 0 || (name[digits - 1] == '_' && is_file_now(path / "_CHECKPOINT_METADATA"));
  return is_step ? number_at(name, digits) : std::nullopt;
}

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
    return !step_in_name(folder / name) && !is_unfinished_orbax_name(name) && is_file_now(folder / name / "_METADATA");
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

std::optional<ForeignPath> prefix_as_foreign(const std::filesystem::path& prefix) {
  const std::filesystem::path index = prefix.string() + ".index";
  return !is_file_now(prefix) && is_file_now(index) ? std::optional(foreign_at("tensorflow", index)) : std::nullopt;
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

}  // namespace meshckpt::internal
