// Restores Hugging Face's GPT-2 into a tensor-parallel model with other names, separate q, k and v in the
// [out, in] order of a linear layer, and a padded vocabulary. Then it saves that model for check.py.
//
//   mpirun -n 4 meshckpt-adapt-gpt2 gpt2/model.safetensors adapted

#include <mpi.h>

#include <iostream>
#include <limits>
#include <list>
#include <meshckpt/meshckpt.hpp>
#include <string>
#include <vector>

namespace mc = meshckpt;

namespace {

constexpr int layers = 12;
constexpr std::int64_t width = 768;
constexpr std::int64_t context = 1024;
constexpr std::int64_t padded_vocabulary = 50304;

/// This rank's shards, split as Megatron-LM splits them.
class Model {
 public:
  explicit Model(const mc::Mesh& mesh) : state_(mesh) {
    add("embed.weight", {padded_vocabulary, width}, "model, -");
    add("lm_head.weight", {padded_vocabulary, width}, "model, -");
    add("positions.weight", {context, width}, "-, -");
    add_norm("ln_f");
    for (int i = 0; i < layers; ++i) {
      const std::string layer = "layers." + std::to_string(i) + ".";
      add_norm(layer + "ln_1");
      for (const char* part : {"q", "k", "v"}) add_column_parallel(layer + "attn." + part, width, width);
      add_row_parallel(layer + "attn.c_proj", width, width);
      add_norm(layer + "ln_2");
      add_column_parallel(layer + "mlp.c_fc", 4 * width, width);
      add_row_parallel(layer + "mlp.c_proj", width, 4 * width);
    }
  }

  [[nodiscard]] const mc::State& state() const { return state_; }

 private:
  void add(const std::string& name, const mc::Shape& shape, const char* layout_text) {
    const mc::Layout layout = mc::Layout::parse(layout_text);
    // NaN, so that an element that the restore left out cannot pass the check.
    auto& shard =
        shards_.emplace_back(state_.mesh().local_box(shape, layout).size(), std::numeric_limits<float>::quiet_NaN());
    state_.add(name, mc::Tensor::sharded(shard, shape, layout));
  }

  void add_norm(const std::string& name) {
    add(name + ".weight", {width}, "-");
    add(name + ".bias", {width}, "-");
  }

  void add_column_parallel(const std::string& name, std::int64_t outputs, std::int64_t inputs) {
    add(name + ".weight", {outputs, inputs}, "model, -");
    add(name + ".bias", {outputs}, "model");
  }

  void add_row_parallel(const std::string& name, std::int64_t outputs, std::int64_t inputs) {
    add(name + ".weight", {outputs, inputs}, "-, model");
    add(name + ".bias", {outputs}, "-");
  }

  std::list<std::vector<float>> shards_;
  mc::State state_;
};

mc::Adapter from_hugging_face() {
  namespace ad = mc::adapters;
  return ad::chain({
      ad::drop("h.#.attn.bias"),  // the causal mask
      ad::rename("h.#.*", "layers.#.*"),
      ad::split("*.c_attn.*", {"*.q.*", "*.k.*", "*.v.*"}, -1),
      ad::transpose("*.{q,k,v,c_proj,c_fc}.weight"),
      ad::rename("wpe.weight", "positions.weight"),
      ad::rename("wte.weight", "embed.weight"),
      ad::resize("embed.weight", 0, padded_vocabulary),
      ad::copy("embed.weight", "lm_head.weight"),
  });
}

int adapt(const char* source, const char* target) {
  const mc::Mesh mesh(MPI_COMM_WORLD, {{"model", -1}});
  try {
    const Model model(mesh);
    const mc::RestoreReport report = mc::restore(source, model.state(), {.adapters = {from_hugging_face()}});
    mc::save(target, model.state());
    if (mesh.rank() == 0) {
      std::cout << report.adapted.size() << " tensors adapted, " << report.restored.size() << " restored as stored, "
                << report.ignored.size() << " ignored\n";
    }
    return 0;
  } catch (const mc::Error& error) {
    if (mesh.rank() == 0) std::cerr << error.what() << '\n';
    return 1;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: meshckpt-adapt-gpt2 GPT2_SAFETENSORS NEW_CHECKPOINT\n";
    return 2;
  }
  MPI_Init(&argc, &argv);
  const int status = adapt(argv[1], argv[2]);
  MPI_Finalize();
  return status;
}
