// A training job that survives being killed, preempted and resized. All that it needs of meshckpt is in this file,
// apart from the two `Savable`s, `Feed` and `Random`.

#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <optional>
#include <span>
#include <stdexcept>
#include <thread>
#include <vector>

#include <meshckpt/meshckpt.hpp>

#include "device_shards.hpp"
#include "input.hpp"
#include "network.hpp"
#include "options.hpp"
#include "random.hpp"

namespace mc = meshckpt;

namespace train {
namespace {

constexpr std::uint64_t dropout_stream = 4;

/// Everything that changes in training, and so everything that a checkpoint holds.
struct Job {
  Network network;
  std::vector<Feed> feeds;
  Random dropout;
  /// A running mean, which shows a trend where the loss of one batch does not.
  double loss = 0;
  /// Set with `--device cuda`.
  std::optional<DeviceShards> gpu = {};
};

mc::State state_of(const mc::Mesh& mesh, Job& job) {
  mc::State state(mesh);
  for (Parameter* parameter : job.network.parameters()) {
    const auto add = [&](const std::string& group, std::vector<float>& shard) {
      const mc::Buffer memory = job.gpu ? mc::Buffer(job.gpu->add(shard)) : mc::Buffer(std::span(shard));
      state.add(group + parameter->name,
                mc::Tensor::sharded(mc::DType::float32, memory, parameter->shape, parameter->layout));
    };
    add("model/", parameter->value);
    add("adam/mean/", parameter->mean);
    add("adam/variance/", parameter->variance);
  }
  state.add("loss", &job.loss);
  state.add_per_rank("dropout", job.dropout);
  for (Feed& feed : job.feeds) state.add_feed("input", feed.id(), feed);
  return state;
}

void train_one_step(std::int64_t step, Job& job, const Options& options) {
  if (job.gpu) job.gpu->fetch();
  const double loss = job.network.train(step, next_batch(job.feeds), job.dropout);
  if (job.gpu) job.gpu->put_back();
  job.loss = step == 1 ? loss : 0.95 * job.loss + 0.05 * loss;
  std::this_thread::sleep_for(std::chrono::milliseconds(options.pause_ms));
}

void run(const Options& options, std::ostream& out) {
  const mc::Mesh mesh(MPI_COMM_WORLD, {{"data", -1}, {"model", options.model_parallel}});
  Job job{Network(mesh, options.hidden), feeds_of(mesh), Random(dropout_stream, mesh.rank())};
  if (options.device == mc::Memory::device) mesh.together("take a GPU", [&] { job.gpu.emplace(mesh); });
  void* stream = job.gpu ? job.gpu->stream() : nullptr;
  const mc::State state = state_of(mesh, job);

  mc::Checkpointer checkpointer(
      mesh, {.dir = options.dir,
             .save_policy = mc::every_n_steps_and_last(options.save_every, options.steps),
             .keep_last_n = 3,
             .background = options.writer == mc::Writer::direct,
             .writer = options.writer,
             .handle_signals = true,
             .on_durable_command = options.on_durable,
             .local = {.dir = options.local_dir, .save_policy = mc::every_n_steps(options.local_every)}});
  // On another number of ranks, the generators of the old ones mean nothing, and each rank keeps its fresh one.
  std::int64_t step = checkpointer.restore(state, {.per_rank = mc::OnResize::skip, .stream = stream}).value_or(0);
  out << (step == 0 ? "starting" : "resuming") << " at step " << step << " on data=" << mesh.axis_size("data")
      << " x model=" << mesh.axis_size("model") << '\n';

  while (step < options.steps && !checkpointer.preempted()) {
    train_one_step(++step, job, options);
    checkpointer.save(step, state, {.metrics = {{"loss", job.loss}}, .stream = stream});
    if (step % options.log_every == 0) out << "step " << std::setw(6) << step << "  loss " << job.loss << '\n';
  }
  checkpointer.close();
  out << (step < options.steps ? "preempted" : "finished") << " at step " << step << '\n';
}

/// Both kinds of error come on all ranks alike, so all can end in good order.
int run_and_report(int argc, char** argv, bool speaks) {
  std::ostream out(speaks ? std::cout.rdbuf() : nullptr);
  std::ostream errors(speaks ? std::cerr.rdbuf() : nullptr);
  out << std::unitbuf << std::fixed << std::setprecision(5);
  try {
    const Options options = parse_options(argc, argv);
    if (options.help) {
      out << usage();
    } else {
      run(options, out);
    }
    return 0;
  } catch (const std::invalid_argument& error) {
    errors << "meshckpt-train: " << error.what() << "  (see --help)\n";
    return 2;
  } catch (const mc::Error& error) {
    errors << "meshckpt-train: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace
}  // namespace train

int main(int argc, char** argv) {
  // First of all, so that a warning during start-up is remembered, and does not kill the rank.
  mc::install_signal_handlers();
  int thread_level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &thread_level);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int status = train::run_and_report(argc, argv, rank == 0);
  MPI_Finalize();
  return status;
}
