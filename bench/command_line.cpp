#include "bench/command_line.hpp"

#include <CLI/CLI.hpp>
#include <sstream>

#include "bench/workload/model.hpp"

namespace meshckpt::bench {
namespace {

void add_list(CLI::App& app, const std::string& flag, std::vector<std::string>& chosen,
              const std::vector<std::string>& choices, const std::string& help) {
  app.add_option(flag, chosen, help)->delimiter(',')->check(CLI::IsMember(choices));
}

void add_model_flags(CLI::App& app, ModelOptions& model) {
  const CLI::Range scales(1e-6, 1e4);
  app.add_option("--model", model.name, "The tensors")->check(CLI::IsMember(model_names()));
  app.add_option("--scale-tensors", model.scale_tensors, "Multiply the number of layers or tensors")->check(scales);
  app.add_option("--scale-bytes", model.scale_bytes, "Multiply the rows of every tensor")->check(scales);
}

void add_storage_flags(CLI::App& app, StorageOptions& storage, std::vector<std::string>& hints) {
  app.option_defaults()->group("Storage options");
  const CLI::AsSizeValue size(false);
  app.add_option("--block-bytes", storage.block_bytes, "The unit of checksums")->transform(size);
  app.add_option("--transfer-bytes", storage.transfer_bytes, "The most that a rank writes at once")->transform(size);
  app.add_option("--alignment", storage.alignment, "No two ranks write in one range of this size")->transform(size);
  app.add_option("--part-files", storage.part_files, "Spread the tensors over this many files");
  app.add_option("--writers-per-node", storage.writers_per_node, "0 for all ranks");
  app.add_option("--suit-file-system", storage.suit_file_system,
                 "Let the file system raise the alignment and the files");
  app.add_option("--mpi-hint", hints, "KEY=VALUE for MPI-IO; may be repeated")->default_str("");
}

void add_measuring_flags(CLI::App& app, Options& options) {
  const std::vector<std::string> layouts = {"fsdp", "tp", "dp"};
  add_list(app, "--save-layout", options.save_layouts, layouts, "One, or a list with commas");
  add_list(app, "--restore-layout", options.restore_layouts, layouts,
           "Paired with the save layouts; the same if unset");
  add_list(app, "--writer", options.writers, {"automatic", "collective", "direct"},
           "Each is run with every pair of layouts");
  add_list(app, "--measure", options.measurements, {"raw", "save", "restore", "stall", "idle", "frozen", "hdf5"},
           "What to measure; without restore, nothing is read");
  add_list(app, "--raw", options.raw_ways,
           {"shared", "per-rank", "shared-plain", "per-rank-plain", "shared-streamed", "per-rank-streamed",
            "shared-direct", "per-rank-direct", "shared-threaded", "per-rank-threaded"},
           "The ways to write and read raw bytes, of which the fastest is the baseline");
  app.add_option("--dir", options.dir, "Work in a new folder in this one, which all ranks must see");
  app.add_option("--repeats", options.repeats, "Samples of each figure")->check(CLI::Range(1, 1000));
  app.add_flag("--warm-up", options.warm_up, "Leave each case's first save, which plans, out of the repeats");
  app.add_option("--device", options.device, "Where the tensors live. With cuda, memcpy is one copy to pinned memory")
      ->check(CLI::IsMember(std::vector<std::string>{"cpu", "cuda"}));
  app.add_option("--thread-level", options.thread_level, "What to ask of MPI_Init_thread")
      ->check(CLI::IsMember(std::vector<std::string>{"single", "funneled", "serialized", "multiple"}));
}

void add_plan_flags(CLI::App& app, PlanOptions& plan) {
  const CLI::Range counts(1, 1 << 20);
  app.add_option("--ranks", plan.ranks, "All ranks")->check(counts)->default_str("the model's usual");
  app.add_option("--tensor", plan.tensor_parallel, "Ranks that split a layer")->check(counts)->default_str("likewise");
  app.add_option("--pipeline", plan.pipeline_parallel, "Stages")->check(counts)->default_str("likewise");
  app.add_option("--sample", plan.sampled_ranks, "How many ranks of each stage to time")->check(counts);
}

void pair_layouts(Options& options) {
  auto& saves = options.save_layouts;
  auto& restores = options.restore_layouts;
  if (restores.empty()) restores = saves;
  if (restores.size() == 1) restores.resize(saves.size(), std::string(restores.front()));
  if (saves.size() == 1) saves.resize(restores.size(), std::string(saves.front()));
  if (saves.size() != restores.size()) {
    throw CLI::ValidationError("--restore-layout", "give one layout, or one for each save layout");
  }
}

void split_hints(const std::vector<std::string>& hints, StorageOptions& storage) {
  for (const std::string& hint : hints) {
    const std::size_t equals = hint.find('=');
    if (equals == std::string::npos) throw CLI::ValidationError("--mpi-hint", hint + " is not KEY=VALUE");
    storage.mpi_hints[hint.substr(0, equals)] = hint.substr(equals + 1);
  }
}

}  // namespace

Command parse_command_line(int argc, char** argv) {
  Command command;
  std::vector<std::string> hints;
  std::string json;
  CLI::App app("Times saves and restores beside what the storage can do. Start it with mpirun or srun.");
  app.option_defaults()->always_capture_default();
  app.fallthrough()->require_subcommand(0, 1);
  CLI::App* plan = app.add_subcommand("plan", "Time the planner for a large job, in one process and without MPI");
  const CLI::App* describe = app.add_subcommand("describe", "Print the model's tensors as JSON");
  CLI::App* tune = app.add_subcommand("tune", "Try the settings that matter in --dir, and print the best to export");
  tune->add_option("--seconds", command.tune_seconds, "Try no more settings after this long")
      ->check(CLI::PositiveNumber);
  CLI::App* local = app.add_subcommand("local", "Time the local tier beside its baselines, on two hosts or more");
  local->add_option("--local-dir", command.options.local_dir, "The folder that each host has for itself");
  add_plan_flags(*plan, command.plan);
  add_model_flags(app, command.options.model);
  add_measuring_flags(app, command.options);
  const CLI::Option* json_flag = app.add_option("--json", json, "Print JSON, or write it to this file")->expected(0, 1);
  add_storage_flags(app, command.options.storage, hints);
  try {
    app.parse(argc, argv);
    pair_layouts(command.options);
    if (command.options.device == "cuda" && command.options.measures("hdf5")) {
      throw CLI::ValidationError("--measure", "plain HDF5 cannot read GPU memory");
    }
    split_hints(hints, command.options.storage);
  } catch (const CLI::ParseError& error) {
    std::ostringstream text;
    command.exit_status = app.exit(error, text, text) == 0 ? 0 : 2;
    command.message = text.str();
  }
  if (json_flag->count() > 0) command.json = json;
  if (plan->parsed()) command.kind = Command::Kind::plan;
  if (describe->parsed()) command.kind = Command::Kind::describe;
  if (tune->parsed()) command.kind = Command::Kind::tune;
  if (local->parsed()) command.kind = Command::Kind::local;
  return command;
}

}  // namespace meshckpt::bench
