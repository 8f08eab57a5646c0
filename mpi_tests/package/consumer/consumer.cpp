// The promised API, spelled as users spell it. It trains twice in the current folder: the second run must resume.

#include <cstdio>
#include <meshckpt/meshckpt.hpp>

#if defined(H5_VERS_MAJOR) || defined(CUDART_VERSION) || defined(NCCL_MAJOR) || defined(FMT_VERSION)
#error "a public header includes a private dependency"
#endif

namespace mc = meshckpt;

namespace {

struct Position : mc::Savable {
  [[nodiscard]] mc::Bytes get_state() const override { return mc::Value(at).encode(); }
  void set_state(std::span<const std::byte> state) override { at = mc::Value::decode(state).as_int64(); }

  std::int64_t at = 0;
};

/// Returns whether it went on from `expected_step`, and the state then counted every step.
bool train(std::int64_t expected_step, std::int64_t last_step, float* gpu_floats) {
  mc::Mesh mesh(MPI_COMM_WORLD, {{"data", -1}, {"model", 2}});
  mc::Layout columns = mc::Layout::parse("-, model");
  mc::Box mine = mesh.local_box({4096, 1024}, columns);
  std::vector<float> w(mine.size());
  std::uint16_t gate[2 * 64] = {};
  std::uint16_t up[2 * 64] = {};
  const std::int64_t row = 2 * std::int64_t{mesh.coordinate("model")};
  std::int64_t tokens_seen = 0;
  const int feed_id = mesh.coordinate("data");
  Position rng;
  Position iterator;

  mc::State state(mesh);
  state.add("model/w", mc::Tensor::sharded(std::span(w), {4096, 1024}, columns));
  if (gpu_floats != nullptr) {
    state.add("model/v", mc::Tensor::sharded(mc::on_device(gpu_floats, mine.size()), {4096, 1024}, columns));
  }
  state.add("model/fused",
            mc::Tensor::pieces(mc::DType::bfloat16, {8, 64},
                               {{mc::Box{{row, 0}, {2, 64}}, gate}, {mc::Box{{row + 4, 0}, {2, 64}}, up}}));
  state.add("tokens_seen", &tokens_seen);
  state.add_per_rank("rng", rng);
  state.add_feed("input", feed_id, iterator);

  if (expected_step == 0) mc::save("final", state);
  mc::restore("final", state);

  mc::Checkpointer ckpt(mesh, {.dir = "run",
                               .save_policy = mc::every_n_steps_and_last(100, last_step),
                               .keep_last_n = 3,
                               .keep_every_n_steps = 10000,
                               .handle_signals = true});
  if (expected_step > 0) ckpt.restore(state, {.step = 100});
  std::int64_t step = ckpt.restore(state).value_or(0);
  const bool resumed = step == expected_step;
  if (step == 0) ckpt.save(step, state, {.force = true});
  while (step < last_step && !ckpt.preempted()) {
    ++w.back(), ++tokens_seen, ++rng.at, ++iterator.at;
    ckpt.save(++step, state);
  }
  ckpt.close();
  return resumed && w.back() == static_cast<float>(last_step) && tokens_seen + rng.at + iterator.at == 3 * last_step;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const bool first = train(0, 150, nullptr);
  const bool second = train(150, 160, nullptr);
  MPI_Finalize();
  if (!first || !second) std::fprintf(stderr, "the training did not resume where it had stopped\n");
  return first && second ? 0 : 1;
}
