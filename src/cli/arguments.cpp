#include "cli/arguments.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <charconv>
#include <cstdio>

#include "base/errors.hpp"

namespace meshckpt::internal::cli {
namespace {

constexpr const char* checkpoint_help =
    "A checkpoint, a run folder (its newest step), safetensors, HDF5, or another library's checkpoint";
constexpr const char* run_help = "The folder that holds the steps";

constexpr const char* general_footer = R"(Examples:
  meshckpt ls run
  meshckpt verify run/step_00000100
  meshckpt export run hf-model --only 'model/*' --rename 'model/*=*' --dtype bfloat16
  srun -n 16 meshckpt verify run

Exit status: 0 for success, 1 for damage or a difference, 2 for any other error.
"meshckpt COMMAND --help" has each command's flags.)";

constexpr const char* pattern_footer = R"(

In a pattern, * is any text, ? one character, # a number, [a-c] one of a set, {x,y} one of some texts.
A plain name also selects all that lies under it: "model" selects model/w and model.w.)";

/// Declares the subcommands, each of which fills in `invocation` when it is chosen.
class Grammar {
 public:
  Grammar(CLI::App& app, Invocation& invocation) : app_(app), invocation_(invocation), request_(invocation.request) {
    add_ls();
    add_latest();
    add_show();
    add_verify();
    add_diff();
    add_import();
    add_export();
    add_gc();
    add_drain();
  }

 private:
  using Command = decltype(Invocation::command);

  CLI::App& add_command(const char* name, const char* summary, Command command, const std::string& examples) {
    CLI::App& app = *app_.add_subcommand(name, summary)->group("Commands")->footer("Examples:\n" + examples);
    app.add_flag("--json", request_.json, "Print the report as JSON");
    app.preparse_callback([this, command](std::size_t /*arguments*/) { invocation_.command = command; });
    return app;
  }

  static void add_path(CLI::App& app, const char* name, std::filesystem::path& path, const char* help) {
    app.add_option_function<std::string>(
           name, [&path](const std::string& text) { path = text; }, help)
        ->required()
        ->type_name("");
  }

  static CLI::Option* add_text(CLI::App& app, const char* name, std::optional<std::string>& text, const char* help) {
    return app.add_option_function<std::string>(
        name, [&text](const std::string& given) { text = given; }, help);
  }

  /// CLI11 would read a step's own spelling, 00001000, as octal, and an empty argument as 0, which turns a rule off.
  template <class Number>
  static CLI::Option* add_rule(CLI::App& app, const char* name, Number& number, const char* help) {
    const auto parse = [name, &number](const std::string& text) {
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
      if (error == std::errc() && end == text.data() + text.size() && number > 0) return;
      throw CLI::ValidationError(name, fmt::format("\"{}\" is not a decimal number above 0", text));
    };
    return app.add_option_function<std::string>(name, parse, help)->type_name("N");
  }

  void share_work(CLI::App& app) {
    app.add_flag("--alone", alone_, "Under mpirun or srun, do not share the work with other ranks");
    app.callback([this] { invocation_.shares_work = !alone_; });
  }

  void add_conversion_flags(CLI::App& app) {
    // Without extra arguments, CLI11 also leaves a pattern in square brackets alone.
    app.add_option("--only", request_.patterns, "Take only the tensors whose old names match; may be repeated")
        ->type_name("PATTERN")
        ->allow_extra_args(false);
    app.add_option("--rename", request_.renames, "Rename what matches; may be repeated, and the first match counts")
        ->type_name("FROM=TO")
        ->allow_extra_args(false);
    add_text(app, "--dtype", request_.dtype, "Cast floating tensors, such as to bfloat16")->type_name("DTYPE");
    app.add_flag("-f,--force", request_.force, "Replace what is there");
    share_work(app);
  }

  void add_ls() {
    CLI::App& app =
        add_command("ls", "List a run's steps, and which are unfinished or damaged", run_ls,
                    "  meshckpt ls run\n  meshckpt ls run --verify --json\n  meshckpt ls run --local-dir /dev/shm");
    add_path(app, "RUN", request_.path, run_help);
    app.add_flag("--verify", request_.verify, "Check every byte of every step, not only its metadata");
    add_text(app, "--local-dir", request_.local_dir, "List instead what this host has of the run's local tier there")
        ->type_name("DIR");
  }

  void add_latest() {
    CLI::App& app = add_command("latest", "Print the path of a run's newest step", run_latest,
                                R"sh(  step=$(meshckpt latest run) && srun ./evaluate "$step")sh");
    add_path(app, "RUN", request_.path, run_help);
  }

  void add_show() {
    CLI::App& app =
        add_command("show", "List the names, dtypes, shapes, sizes and values in a checkpoint", run_show,
                    std::string("  meshckpt show run\n  meshckpt show run '*.attn.*' --stats") + pattern_footer);
    add_path(app, "CKPT", request_.path, checkpoint_help);
    app.add_option_function<std::string>(
           "PATTERN", [this](const std::string& text) { request_.patterns = {text}; }, "Show only names that match")
        ->type_name("");
    app.add_flag("--stats", request_.stats, "Read the tensors: min, max, mean, and counts of NaN and infinity");
  }

  void add_verify() {
    CLI::App& app = add_command("verify", "Check every byte, and name each damaged tensor", run_verify,
                                "  meshckpt verify run/step_00000100\n  mpirun -n 8 meshckpt verify run --json");
    add_path(app, "CKPT", request_.path, checkpoint_help);
    share_work(app);
  }

  void add_diff() {
    CLI::App& app = add_command("diff", "Show what differs in structure and in values", run_diff,
                                "  meshckpt diff run/step_00000100 run/step_00000200\n  meshckpt diff ckpt hf-model");
    add_path(app, "A", request_.path, checkpoint_help);
    add_path(app, "B", request_.other_path, "Another");
    share_work(app);
  }

  void add_import() {
    CLI::App& app =
        add_command("import", "Make a checkpoint from safetensors, HDF5 or another library's", run_import,
                    std::string("  meshckpt import gpt2 ckpt\n"
                                "  meshckpt import model.safetensors ckpt --rename '*=model/*' --dtype bfloat16") +
                        pattern_footer);
    add_path(app, "SRC", request_.path,
             "Safetensors or HDF5; in the Python package also DCP, torch.save, Orbax, axlearn or TensorFlow");
    add_path(app, "CKPT", request_.other_path,
             "The checkpoint to make; for another library's run folder, the run folder");
    add_conversion_flags(app);
  }

  void add_export() {
    CLI::App& app = add_command(
        "export", "Write a checkpoint as safetensors, or as a DCP folder", run_export,
        std::string("  meshckpt export run model.safetensors\n"
                    "  meshckpt export run step-100 --format dcp\n"
                    "  meshckpt export run hf-model --only 'model/*' --rename 'model/*=*' --max-shard-size 2GB") +
            pattern_footer);
    add_path(app, "CKPT", request_.path, checkpoint_help);
    add_path(app, "OUT", request_.other_path, "A file, if it ends in .safetensors; else a folder of shards");
    app.add_option("--format", request_.format,
                   "By default safetensors. dcp keeps values too, and needs the Python package")
        ->check(CLI::IsMember({"safetensors", "dcp"}))
        ->type_name("");
    add_text(app, "--max-shard-size", request_.max_shard_size, "The most tensor bytes in a shard (default 5GB)")
        ->type_name("SIZE");
    add_conversion_flags(app);
  }

  void add_gc() {
    CLI::App& app = add_command("gc", "Delete the steps that no --keep flag keeps, and what dead jobs left", run_gc,
                                "  meshckpt gc run --keep-last-n 3 --keep-every-n-steps 10000 --dry-run\n"
                                "  meshckpt gc run --keep-best 2 --metric loss\n\n"
                                "Without a --keep flag all steps stay. It is safe beside a running job.");
    add_path(app, "RUN", request_.path, run_help);
    CLI::Option* best = add_rule(app, "--keep-best", rules_.keep_best.n, "Keep the N best steps by --metric");
    const std::vector<CLI::Option*> rules = {
        best, add_rule(app, "--keep-last-n", rules_.keep_last_n, "Keep the newest N steps (default 2)"),
        add_rule(app, "--keep-every-n-steps", rules_.keep_every_n_steps, "Keep older steps at least N apart"),
        add_rule(app, "--keep-period", rules_.keep_period, "Keep the steps that are multiples of N"),
        add_rule(app, "--keep-every-n-seconds", rules_.keep_every_n_seconds, "Keep older steps N seconds apart")};
    CLI::Option* metric = app.add_option("--metric", rules_.keep_best.metric, "The metric of --keep-best");
    best->needs(metric->type_name("NAME")->needs(best));
    app.add_flag_callback(
           "--higher-is-better", [this] { rules_.keep_best.better = Better::higher; }, "As for an accuracy")
        ->needs(best);
    app.add_flag("-n,--dry-run", request_.dry_run, "Only say what would be deleted");
    app.callback([this, rules] {
      if (std::ranges::any_of(rules, &CLI::Option::count)) request_.retention = rules_;
    });
  }

  void add_drain() {
    CLI::App& app = add_command("drain", "Make the newest whole local step a checkpoint in the run folder", run_drain,
                                "  srun --ntasks-per-node 1 meshckpt drain run --local-dir /dev/shm\n\n"
                                "Launch it on the hosts that are left, once the trainer has ended: it takes the run "
                                "folder over.");
    add_path(app, "RUN", request_.path, run_help);
    add_text(app, "--local-dir", request_.local_dir, "The local tier's folder on each host")
        ->type_name("DIR")
        ->required();
    share_work(app);
  }

  CLI::App& app_;
  Invocation& invocation_;
  Request& request_;
  Retention rules_;
  bool alone_ = false;
};

[[noreturn]] void fail_on_usage(const CLI::App& app, std::string_view cause) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  fail(ErrorCode::invalid_argument, "{} (see \"meshckpt {}--help\")", cause,
       chosen.empty() ? "" : chosen[0]->get_name() + " ");
}

}  // namespace

void parse_arguments(int argc, char** argv, Invocation& invocation) {
  CLI::App app("Looks at, checks and converts checkpoints.", "meshckpt");
  const Grammar grammar(app, invocation);
  bool version = false;
  app.add_flag("--version", version, "Print the version, and the MPI, HDF5 and CUDA it was built on");
  app.add_flag("--json", invocation.request.json)->group("");
  app.footer(general_footer)->require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    invocation.command = nullptr;
    (void)std::fputs(app.help().c_str(), stdout);
    return;
  } catch (const CLI::ParseError& error) {
    invocation.request.json = std::find(argv, argv + argc, std::string_view("--json")) != argv + argc;
    fail_on_usage(app, error.what());
  }
  if (version) {
    print_version(invocation.request.json);
    invocation = {};
  } else if (invocation.command == nullptr) {
    fail_on_usage(app, "name a command: ls, latest, show, verify, diff, import, export, gc or drain");
  }
}

}  // namespace meshckpt::internal::cli
