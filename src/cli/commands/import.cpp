#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/convert/conversion.hpp"
#include "cli/terminal/output.hpp"
#include "cli/terminal/progress.hpp"
#include "engine/save/save_job.hpp"
#include "geometry/shape.hpp"
#include "plan/share.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/mistaken_path.hpp"
#include "storage/sources/checkpoint_source.hpp"
#include "storage/sources/foreign_run.hpp"
#include "storage/sources/read_inventory.hpp"
#include "storage/write/commit.hpp"

namespace meshckpt::internal::cli {
namespace {

/// The directory to write, once it is known that it may be.
std::string import_target(const Request& request) {
  const std::filesystem::path& path = request.other_path;
  refuse_mistaken_path(path);
  await_current_source(path);
  const bool names_main_file = path.filename() == format::main_file;
  const std::filesystem::path target =
      resolve_target(names_main_file ? std::filesystem::absolute(path).parent_path() : path);
  if (!request.force && find_checkpoint(target)) {
    fail_on(path.string(), ErrorCode::already_exists, "a checkpoint is already there: replace it with --force");
  }
  refuse_within_checkpoint(target.parent_path(), path);
  return checked_target(target, request.force ? Claim::overwrite : Claim::new_name).string();
}

/// Gives each rank an equal share of the bytes, so that it owns chunks which lie together in the source.
Outline outline_share(const Inventory& source, std::span<const ConvertedTensor> tensors, const Team& team,
                      std::int64_t grain) {
  Outline outline{{}, HeldRegions(tensors.size())};
  std::vector<Stretch> all;
  for (const ConvertedTensor& tensor : tensors) {
    const TensorInfo& stored = source.tensors[tensor.stored].info;
    const DType original =
        tensor.dtype == tensor.stored_dtype ? stored.original_dtype.value_or(tensor.dtype) : tensor.dtype;
    outline.tensors.push_back({.name = tensor.name,
                               .dtype = original,
                               .stored_dtype = tensor.dtype,
                               .shape = tensor.shape,
                               .annotations = stored.annotations,
                               .holders = RankSet(team.rank(), team.rank() + 1)});
    all.push_back({all.size(), 0, tensor.bytes()});
  }
  for (const Stretch& own : share_of(all, grain, team.rank(), team.size())) {
    const ConvertedTensor& tensor = tensors[own.item];
    const auto width = static_cast<std::int64_t>(size_of(tensor.dtype));
    for (const Box& box : boxes_of_flat_range(tensor.shape, own.begin / width, own.end / width)) {
      outline.regions[own.item].push_back(Region::of(box));
    }
  }
  return outline;
}

/// The owner of a chunk reads it from the source itself, in place of the exchange.
void stream_chunks(const SaveJob& job, ChunkSink& writer, Conversion& conversion, Team& team) {
  ProgressBar progress(team, "importing", owned_bytes(job.rounds()));
  // Each chunk is written while the next ones are read.
  struct Slot {
    Bytes chunk;
    Job writing;
  };
  std::array<Slot, 4> slots;
  std::size_t used = 0;
  for (const Round* round : job.rounds()) {
    if (round->spans.empty()) continue;
    auto& [chunk, writing] = slots.at(used++ % slots.size());
    writing.finish();
    if (std::ssize(chunk) < round->chunk_bytes) chunk.resize(round->chunk_bytes);
    std::int64_t filled = 0;
    for (const Span& span : round->spans) {
      conversion.read(conversion.tensors()[span.tensor], span.begin, std::span(chunk).subspan(filled, span.bytes()));
      filled += span.bytes();
    }
    writing = writer.write(*round, std::span(chunk).first(filled));
    progress.advance(filled);
  }
  for (const Slot& slot : slots) slot.writing.finish();
}

constexpr const char* origin_attribute = "imported_from";

/// Returns the report for JSON, and otherwise prints it. `step` is there if it is one of a run.
Json import_one(const Request& request, LaunchedTeam& team, std::optional<std::int64_t> step) {
  const Source source = open_source(team, request.path, Detail::checksums);
  const Metadata& metadata = source.inventory.metadata;
  const bool is_foreign = source.inventory.kind == SourceKind::foreign;
  Conversion conversion(source, request, is_foreign ? Conversion::Takes::values_too : Conversion::Takes::tensors);
  const std::filesystem::path target = team.from_root("check the target", [&] { return import_target(request); });

  MeshContext& mesh = MeshContext::of(team.mesh());
  SaveOptions options = {.overwrite = request.force, .writer = Writer::direct, .attributes = metadata.attributes};
  if (is_foreign) {
    options.step = step ? step : metadata.step;
    options.metrics = metadata.metrics;
  }
  if (step) options.attributes[origin_attribute] = printable(request.path.string());
  Outline outline = outline_share(source.inventory, conversion.tensors(), team, options.storage.block_bytes);
  std::map<std::string, Bytes> values;
  if (team.is_root()) values = conversion.read_values();
  stop_cleanly_on_signals();
  const std::unique_ptr<SaveJob> job = SaveJob::begin(mesh, target, std::move(outline), values, options);
  job->driver().complete(mesh.channel(), [&](ChunkSink& writer) {
    read_together(team, "import", source, [&] { stream_chunks(*job, writer, conversion, team); });
    return std::nullopt;
  });

  const std::string main_file = (target / format::main_file).string();
  if (team.is_root() && !request.json) conversion.print_report(request, "imported", {&main_file, 1});
  return conversion.json_report(request, {&main_file, 1});
}

bool was_imported(const Request& step) {
  bool is_from_there = false;
  FirstFailure().attempt([&] {
    const Attributes attributes = read_inventory(step.other_path, Detail::summary).metadata.attributes;
    is_from_there = attributes.at(origin_attribute) == printable(step.path.string());
  });
  return is_from_there;
}

/// Neither a damaged step, nor one that an interrupted import has finished, keeps it from the others.
void import_run(const Request& request, LaunchedTeam& team, const std::map<std::int64_t, std::string>& steps,
                const std::vector<std::string>& unnumbered) {
  if (team.is_root() && !unnumbered.empty()) print_note(unnumbered_note(request.path, unnumbered));
  Json::Items reports;
  std::string damage;
  // The newest first, so that a job which starts after an interrupted import does not go back in time.
  for (auto at = steps.rbegin(); at != steps.rend(); ++at) {
    Request one = request;
    one.path = at->second;
    one.other_path /= step_name(at->first);
    if (!request.force && team.from_root("look at the step", [&] { return was_imported(one); })) {
      if (team.is_root()) print_note(fmt::format("{} was imported before, and stays", one.other_path.string()));
      continue;
    }
    try {
      reports.push_back(import_one(one, team, at->first));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::corrupt) throw;
      damage += fmt::format("{} step {} ({})", damage.empty() ? "" : ",", at->first, error.what());
    }
  }
  if (!damage.empty()) fail(ErrorCode::corrupt, "all steps are imported but these, which are damaged:{}", damage);
  if (!team.is_root() || !request.json) return;
  print_json(Json::object({{"source", request.path.string()},
                           {"path", request.other_path.string()},
                           {"steps", Json::array(reports)},
                           {"left_out", Json::array_of(unnumbered)}}));
}

}  // namespace

Status run_import(const Request& request, LaunchedTeam& team) {
  const auto [steps, unnumbered] = team.from_root("list the steps", [&] {
    await_current_source(request.path);
    const ForeignRun run = list_foreign_run(request.path);
    std::map<std::int64_t, std::string> paths;
    for (const ForeignPath& it : run.steps) paths.emplace(it.step.value_or(0), it.path.string());
    return std::pair(paths, run.unnumbered);
  });
  if (!steps.empty()) {
    import_run(request, team, steps, unnumbered);
  } else if (const Json report = import_one(request, team, std::nullopt); team.is_root() && request.json) {
    print_json(report);
  }
  return Status::success;
}

}  // namespace meshckpt::internal::cli
