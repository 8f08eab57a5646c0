#include <algorithm>
#include <cstring>
#include <limits>
#include <memory>

#include "cli/commands/commands.hpp"
#include "cli/convert/export_target.hpp"
#include "cli/terminal/progress.hpp"
#include "plan/share.hpp"
#include "storage/posix/caches.hpp"
#include "storage/sources/safetensors_format.hpp"

namespace meshckpt::internal::cli {
namespace {

constexpr std::string_view default_shard_size = "5GB";
/// Ranks divide a file at multiples of this, so no two write within one page.
constexpr std::int64_t export_transfer_bytes = 4 * mib;

/// Fills `out` with the bytes of `file` from `begin`.
void compose(const ExportFile& file, std::int64_t begin, std::span<std::byte> out, Conversion& conversion) {
  const std::int64_t end = begin + std::ssize(out);
  if (begin < std::ssize(file.head)) {
    std::memcpy(out.data(), file.head.data() + begin, std::min(end, std::ssize(file.head)) - begin);
  }
  auto placed = std::ranges::upper_bound(file.tensors, begin, {}, &PlacedTensor::end);
  for (; placed != file.tensors.end() && placed->begin < end; ++placed) {
    const std::int64_t from = std::max(begin, placed->begin);
    conversion.read(*placed->tensor, from - placed->begin,
                    out.subspan(from - begin, std::min(end, placed->end) - from));
  }
}

void write_share(std::span<const ExportFile> files, const std::filesystem::path& folder, Conversion& conversion,
                 Team& team) {
  std::vector<Stretch> all;
  all.reserve(files.size());
  for (const ExportFile& file : files) all.push_back({all.size(), 0, file.bytes()});
  const std::vector<Stretch> share = share_of(all, export_transfer_bytes, team.rank(), team.size());

  ProgressBar progress(team, "exporting", total_bytes(share));
  Bytes buffer(export_transfer_bytes);
  for (const Stretch& stretch : share) {
    const ExportFile& planned = files[stretch.item];
    File file = join_in_writing(folder / planned.name);
    for_each_piece({&stretch, 1}, export_transfer_bytes, [&](const Stretch& piece) {
      const std::span<std::byte> bytes = std::span(buffer).first(piece.bytes());
      compose(planned, piece.begin, bytes, conversion);
      file.write(piece.begin, bytes);
      file.start_writeback(piece.begin, piece.bytes());
      progress.advance(piece.bytes());
    });
    file.sync_and_close();
  }
}

ExportTarget::Kind kind_of_target(const Request& request) {
  if (request.other_path.extension() != ".safetensors") return ExportTarget::Kind::folder;
  if (request.max_shard_size) {
    fail_on(request.other_path.string(), ErrorCode::invalid_argument,
            "--max-shard-size writes a folder, but this is the name of a single file");
  }
  return ExportTarget::Kind::file;
}

std::int64_t max_shard_bytes(const Request& request, ExportTarget::Kind kind) {
  if (kind == ExportTarget::Kind::file) return std::numeric_limits<std::int64_t>::max();
  return parse_shard_size(request.max_shard_size ? *request.max_shard_size : default_shard_size);
}

std::vector<std::string> published_files(const Request& request, ExportTarget::Kind kind,
                                         std::span<const ExportFile> files) {
  if (kind == ExportTarget::Kind::file) return {request.other_path.string()};
  std::vector<std::string> paths = {(request.other_path / safetensors::index_file_name).string()};
  for (const ExportFile& file : files) paths.push_back((request.other_path / file.name).string());
  return paths;
}

}  // namespace

Status run_export(const Request& request, LaunchedTeam& team) {
  if (request.format == "dcp") return export_as_dcp(request, team);
  const ExportTarget::Kind kind = kind_of_target(request);
  const Source source = open_source(team, request.path, Detail::checksums);
  Conversion conversion(source, request);
  const std::vector<ExportFile> files =
      lay_out_shards(conversion.tensors(), source.inventory.metadata.attributes, max_shard_bytes(request, kind));

  stop_cleanly_on_signals();
  std::unique_ptr<ExportTarget> target;
  const std::string staging = team.from_root("create files", [&] {
    target = std::make_unique<ExportTarget>(request.other_path, kind, request.force, files);
    return target->staging().string();
  });
  read_together(team, "write", source, [&] { write_share(files, staging, conversion, team); });
  team.together("publish", [&] {
    if (target) target->publish();
  });

  if (team.is_root()) conversion.print_report(request, "exported", published_files(request, kind, files));
  return Status::success;
}

}  // namespace meshckpt::internal::cli
