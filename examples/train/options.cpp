#include "options.hpp"

#include <getopt.h>

#include <charconv>
#include <stdexcept>
#include <string>
#include <vector>

namespace train {
namespace {

template <class Number>
void read_number(const std::string& name, const std::string& text, int least, Number& number) {
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, number);
  if (parsed.ec != std::errc{} || parsed.ptr != end || number < least) {
    throw std::invalid_argument("--" + name + " takes a whole number of at least " + std::to_string(least) + ", not '" +
                                text + "'");
  }
}

meshckpt::Writer read_writer(const std::string& text) {
  if (text == "collective") return meshckpt::Writer::collective;
  if (text == "direct") return meshckpt::Writer::direct;
  throw std::invalid_argument("--writer takes collective or direct, not '" + text + "'");
}

meshckpt::Memory read_device(const std::string& text) {
  if (text == "cpu") return meshckpt::Memory::host;
  if (text == "cuda") return meshckpt::Memory::device;
  throw std::invalid_argument("--device takes cpu or cuda, not '" + text + "'");
}

void set_option(Options& options, const std::string& name, const std::string& text) {
  if (name == "dir") options.dir = text;
  if (name == "steps") read_number(name, text, 1, options.steps);
  if (name == "save-every") read_number(name, text, 1, options.save_every);
  if (name == "local-dir") options.local_dir = text;
  if (name == "local-every") read_number(name, text, 1, options.local_every);
  if (name == "model-parallel") read_number(name, text, 1, options.model_parallel);
  if (name == "writer") options.writer = read_writer(text);
  if (name == "device") options.device = read_device(text);
  if (name == "hidden") read_number(name, text, 1, options.hidden);
  if (name == "log-every") read_number(name, text, 1, options.log_every);
  if (name == "pause-ms") read_number(name, text, 0, options.pause_ms);
  if (name == "on-durable") options.on_durable = {text};
  if (name == "help") options.help = true;
}

}  // namespace

Options parse_options(int argc, char** argv) {
  std::vector<option> known = {{"help", no_argument, nullptr, 0}};
  for (const char* name : {"dir", "steps", "save-every", "local-dir", "local-every", "model-parallel", "writer",
                           "device", "hidden", "log-every", "pause-ms", "on-durable"}) {
    known.push_back({name, required_argument, nullptr, 0});
  }
  known.emplace_back();

  Options options;
  opterr = 0;  // or every rank would print the complaint
  int index = 0;
  for (int at = optind, found = 0; (found = getopt_long(argc, argv, "+:", known.data(), &index)) != -1; at = optind) {
    if (found == ':') throw std::invalid_argument(std::string(argv[at]) + " needs a value");
    if (found != 0) throw std::invalid_argument("unknown option " + std::string(argv[at]));
    set_option(options, known[index].name, optarg != nullptr ? optarg : "");
  }
  if (optind < argc) throw std::invalid_argument("unexpected argument " + std::string(argv[optind]));
  if (options.dir.empty() && !options.help) throw std::invalid_argument("--dir is required");
  return options;
}

std::string_view usage() {
  return R"(usage: mpirun -n RANKS meshckpt-train --dir RUN [options]

Trains a small network on generated data. It resumes from the latest step in RUN, on any number of ranks.
On SIGUSR1 or SIGTERM it saves and ends.

  --dir RUN             the run folder
  --steps N             the last step, which is always saved (1000)
  --save-every K        steps between saves (100)
  --local-dir DIR       also saves in this folder of each host, such as /dev/shm, with a copy on another host
  --local-every K       steps between those saves (10)
  --model-parallel M    ranks that share one copy of the model; must divide RANKS (1)
  --writer W            direct saves in the background; collective blocks, and uses parallel HDF5 (direct)
  --device D            cpu, or cuda to keep the weights and moments in GPU memory (cpu)
  --hidden H            the width of the hidden layer (64)
  --log-every K         steps between lines of output (100)
  --pause-ms T          a pause in each step, to act like a larger model (0)
  --on-durable PROGRAM  runs for each step that is durable, with the step's folder as its argument
)";
}

}  // namespace train
