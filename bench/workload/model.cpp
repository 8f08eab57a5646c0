#include "bench/workload/model.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace meshckpt::bench {
namespace {

struct Llama {
  int layers;
  std::int64_t hidden;
  std::int64_t feed_forward;
  std::int64_t key_rows;
  std::int64_t vocabulary;
};

const std::map<std::string, Llama> llamas = {
    {"llama-1b", {22, 2048, 5632, 256, 32000}},
    {"llama-8b", {32, 4096, 14336, 1024, 128256}},
    {"llama-70b", {80, 8192, 28672, 1024, 128256}},
    {"llama-405b", {126, 16384, 53248, 1024, 128256}},
};

int scaled_count(int count, double scale) {
  return std::max(1, static_cast<int>(std::lround(count * scale)));
}

Model make_llama(Llama llama, double scale) {
  const int layers = scaled_count(llama.layers, scale);
  const std::int64_t hidden = llama.hidden;
  Model model = {{"embed_tokens", {llama.vocabulary, hidden}, 0, 0}};
  for (int layer = 0; layer < layers; ++layer) {
    const auto add = [&](const char* name, Shape shape, std::optional<int> tp_dimension) {
      model.push_back({"layers/" + std::to_string(layer) + "/" + name, std::move(shape), tp_dimension, layer});
    };
    add("input_norm", {hidden}, {});
    add("q_proj", {hidden, hidden}, 0);
    add("k_proj", {llama.key_rows, hidden}, 0);
    add("v_proj", {llama.key_rows, hidden}, 0);
    add("o_proj", {hidden, hidden}, 1);
    add("post_attention_norm", {hidden}, {});
    add("gate_proj", {llama.feed_forward, hidden}, 0);
    add("up_proj", {llama.feed_forward, hidden}, 0);
    add("down_proj", {hidden, llama.feed_forward}, 1);
  }
  model.push_back({"norm", {hidden}, {}, layers - 1});
  model.push_back({"lm_head", {llama.vocabulary, hidden}, 0, layers - 1});
  return model;
}

Model make_many_small(double scale) {
  Model model;
  for (int number = 0; number < scaled_count(20000, scale); ++number) {
    model.push_back({"tensor_" + std::to_string(number), {32, 64}, 1, number});
  }
  return model;
}

}  // namespace

std::optional<int> ModelTensor::split_dimension(std::string_view layout) const {
  if (layout == "fsdp") return 0;
  return layout == "tp" ? tp_dimension : std::nullopt;
}

std::vector<std::string> model_names() {
  std::vector<std::string> names = {"many-small"};
  for (const auto& [name, llama] : llamas) names.push_back(name);
  return names;
}

Model make_model(const ModelOptions& options) {
  Model model = options.name == "many-small" ? make_many_small(options.scale_tensors)
                                             : make_llama(llamas.at(options.name), options.scale_tensors);
  // JAX splits a dimension only into equal parts.
  constexpr int row_multiple = 8;
  for (ModelTensor& tensor : model) {
    const int multiples = scaled_count(static_cast<int>(tensor.shape[0] / row_multiple), options.scale_bytes);
    tensor.shape[0] = std::int64_t{row_multiple} * multiples;
  }
  return model;
}

std::int64_t total_bytes(const Model& model) {
  std::int64_t bytes = 0;
  for (const ModelTensor& tensor : model) bytes += tensor.bytes();
  return bytes;
}

}  // namespace meshckpt::bench
