#include <map>

#include "cli/commands/commands.hpp"
#include "cli/convert/conversion.hpp"
#include "cli/convert/export_target.hpp"
#include "cli/terminal/progress.hpp"
#include "storage/posix/caches.hpp"
#include "storage/posix/mistaken_path.hpp"
#include "storage/sources/foreign_source.hpp"
#include "storage/write/commit.hpp"

namespace meshckpt::internal::cli {
namespace {

std::filesystem::path dcp_target(const std::filesystem::path& given) {
  refuse_mistaken_path(given);
  await_current_name(given);
  const std::filesystem::path target = resolve_target(given);
  refuse_within_checkpoint(target, given);
  if (const auto found = examine(target); found && !(found->is_directory && list_names(target).empty())) {
    fail_on(given.string(), ErrorCode::already_exists,
            "it exists, and a DCP folder replaces nothing, even with --force");
  }
  return target;
}

DcpExport describe_export(const Source& source, Conversion& conversion, ProgressBar& progress) {
  DcpExport what;
  for (const ConvertedTensor& tensor : conversion.tensors()) {
    what.tensors.push_back({.name = tensor.name,
                            .shape = tensor.shape,
                            .dtype = tensor.dtype,
                            .dtype_name = std::string(to_string(tensor.dtype))});
  }
  for (const StoredTensor& tensor : source.inventory.tensors) {
    what.annotations.insert(tensor.info.annotations.begin(), tensor.info.annotations.end());
  }
  what.values = conversion.read_values();
  what.read = [&](std::size_t tensor, std::int64_t begin, std::span<std::byte> out) {
    conversion.read(conversion.tensors().at(tensor), begin, out);
    progress.advance(std::ssize(out));
  };
  return what;
}

}  // namespace

Status export_as_dcp(const Request& request, LaunchedTeam& team) {
  const ForeignFormats* const formats = installed_foreign_formats();
  if (formats == nullptr) {
    fail(ErrorCode::unsupported, "meshckpt's Python package writes DCP folders: run \"python -m meshckpt export\"");
  }
  if (request.max_shard_size) fail(ErrorCode::invalid_argument, "--max-shard-size is for safetensors");
  const Source source = open_source(team, request.path, Detail::checksums);
  Conversion conversion(source, request, Conversion::Takes::values_too);

  stop_cleanly_on_signals();
  std::filesystem::path target;
  const std::filesystem::path staging = team.from_root("create the folder", [&] {
    target = dcp_target(request.other_path);
    const std::filesystem::path folder = partial_path(target, new_id());
    make_directories(folder);
    return folder.string();
  });
  try {
    ProgressBar progress(team, "exporting", conversion.bytes() / team.size());
    DcpExport what;
    std::map<int, Bytes> own;
    read_together(team, "write", source, [&] {
      what = describe_export(source, conversion, progress);
      what.folder = staging;
      await_current_name(staging);
      own[team.rank()] = formats->write_dcp_part(what, team.rank(), team.size());
    });
    auto by_rank = team.merge_all("gather the chunks", std::move(own),
                                  [](auto& lower, const auto& higher) { lower.insert(higher.begin(), higher.end()); });
    team.together("publish", [&] {
      if (!team.is_root()) return;
      std::vector<Bytes> parts;
      parts.reserve(by_rank.size());
      for (auto& [rank, part] : by_rank) parts.push_back(std::move(part));
      conversion.note_left_out(formats->finish_dcp(what, parts));
      sync_directory(staging);
      rename_or_fail(staging, target);
      sync_directory(target.parent_path());
      clear_killed_exports(staging);
    });
  } catch (...) {
    std::error_code ignored;
    if (team.is_root()) std::filesystem::remove_all(staging, ignored);
    throw;
  }
  const std::string metadata = (request.other_path / ".metadata").string();
  if (team.is_root()) conversion.print_report(request, "exported", {&metadata, 1});
  return Status::success;
}

}  // namespace meshckpt::internal::cli
