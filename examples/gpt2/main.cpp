// Moves real weights between meshes. MODEL is a folder with GPT-2's safetensors, such as openai-community/gpt2.
//
//   mpirun -n 4 meshckpt-gpt2 save MODEL CHECKPOINT      reads it onto a 2x2 mesh, and saves it collectively
//   mpirun -n 3 meshckpt-gpt2 restore MODEL CHECKPOINT   restores it in another layout, and compares it with MODEL

#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <map>
#include <meshckpt/meshckpt.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace mc = meshckpt;

namespace {

/// Tensor parallelism along "model", with each matrix's other dimension sharded along "data".
mc::Layout training_layout(const mc::TensorInfo& tensor) {
  const std::string& name = tensor.name;
  if (name.ends_with("wte.weight")) return mc::Layout::parse("model+data, -");
  if (name.ends_with("c_attn.weight") || name.ends_with("c_fc.weight")) return mc::Layout::parse("data, model");
  if (name.ends_with("c_attn.bias") || name.ends_with("c_fc.bias")) return mc::Layout::parse("model");
  if (name.ends_with("c_proj.weight")) return mc::Layout::parse("model, data");
  return {};
}

/// Everything by rows, as FSDP does.
mc::Layout row_layout(const mc::TensorInfo& tensor) {
  return tensor.shape.empty() ? mc::Layout() : mc::Layout::parse("data");
}

/// This rank's shards of the tensors that a source lists.
class Model {
 public:
  Model(const mc::Mesh& mesh, const mc::Reader& source, mc::Layout (*layout_of)(const mc::TensorInfo&)) : state_(mesh) {
    for (const mc::TensorInfo& tensor : source.tensors()) {
      if (!tensor.dtype) throw std::runtime_error(tensor.name + " has the unknown dtype " + tensor.dtype_name);
      const mc::Layout layout = layout_of(tensor);
      Shard& shard = shards_[tensor.name];
      shard.box = mesh.local_box(tensor.shape, layout);
      shard.bytes.resize(shard.box.size() * tensor.element_bytes);
      state_.add(tensor.name, mc::Tensor::sharded(*tensor.dtype, shard.bytes, tensor.shape, layout));
    }
  }

  [[nodiscard]] const mc::State& state() const { return state_; }

  void require_equal_to(const mc::Reader& original) const {
    for (const auto& [name, shard] : shards_) {
      mc::Bytes expected(shard.bytes.size());
      original.read(name, shard.box, expected);
      if (shard.bytes != expected) throw std::runtime_error(name + to_string(shard.box) + " differs from the original");
    }
  }

 private:
  struct Shard {
    mc::Box box;
    mc::Bytes bytes;
  };

  std::map<std::string, Shard> shards_;
  mc::State state_;
};

void print_report(const mc::Mesh& mesh, const char* verb, const mc::Report& report) {
  if (mesh.rank() != 0) return;
  std::printf("%s %.1f MB on %d ranks in %.2f s\n", verb, static_cast<double>(report.bytes) / 1e6, mesh.size(),
              report.seconds);
}

void save_from_grid(const std::filesystem::path& folder, const std::filesystem::path& checkpoint) {
  const mc::Mesh mesh(MPI_COMM_WORLD, {{"data", -1}, {"model", 2}});
  const Model model(mesh, mc::Reader(folder), training_layout);
  print_report(mesh, "read", mc::restore(folder, model.state()));
  print_report(mesh, "saved", mc::save(checkpoint, model.state(), {.writer = mc::Writer::collective}));
}

void restore_by_rows(const std::filesystem::path& folder, const std::filesystem::path& checkpoint) {
  const mc::Mesh mesh(MPI_COMM_WORLD, {{"data", -1}});
  const mc::Reader original(folder);
  const Model model(mesh, original, row_layout);
  print_report(mesh, "restored", mc::restore(checkpoint, model.state()));
  model.require_equal_to(original);
  mesh.barrier("compared");
  if (mesh.rank() == 0) std::printf("all shards of %zu tensors equal the original\n", original.tensors().size());
}

}  // namespace

int main(int argc, char** argv) {
  const std::string command = argc == 4 ? argv[1] : "";
  if (command != "save" && command != "restore") {
    std::fprintf(stderr, "usage: mpirun -n RANKS meshckpt-gpt2 save|restore MODEL CHECKPOINT\n");
    return 2;
  }
  MPI_Init(&argc, &argv);
  try {
    (command == "save" ? save_from_grid : restore_by_rows)(argv[2], argv[3]);
  } catch (const std::exception& error) {
    // A Reader and the comparison are local, so the other ranks may know nothing of this.
    std::fprintf(stderr, "meshckpt-gpt2: %s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  }
  MPI_Finalize();
}
