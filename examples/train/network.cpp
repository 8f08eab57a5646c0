#include "network.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

namespace train {
namespace {

constexpr float dropout_rate = 0.05F;

/// Each element is drawn from its global index.
Parameter make_parameter(const meshckpt::Mesh& mesh, std::string name, const meshckpt::Shape& shape,
                         const std::string& layout_text, float scale, std::uint64_t stream) {
  const auto layout = meshckpt::Layout::parse(layout_text);
  const meshckpt::Box box = mesh.local_box(shape, layout);
  const std::int64_t columns = box.shape.back();
  const std::int64_t first_row = shape.size() == 2 ? box.start.front() : 0;
  const std::vector<float> zeros(box.size());
  std::vector<float> value = zeros;
  for (std::int64_t i = 0; i < box.size(); ++i) {
    const std::int64_t index = (first_row + i / columns) * shape.back() + box.start.back() + i % columns;
    value[i] = scale * Random(stream, index).symmetric();
  }
  return {std::move(name), shape, layout, std::move(value), zeros, zeros, zeros};
}

void apply_adam(Parameter& parameter, std::int64_t step) {
  constexpr float learning_rate = 2e-3F;
  constexpr float beta1 = 0.9F;
  constexpr float beta2 = 0.999F;
  constexpr float epsilon = 1e-8F;
  const float correction1 = 1 - std::pow(beta1, static_cast<float>(step));
  const float correction2 = 1 - std::pow(beta2, static_cast<float>(step));
  for (std::size_t i = 0; i < parameter.value.size(); ++i) {
    const float gradient = parameter.gradient[i];
    const float mean = parameter.mean[i] = beta1 * parameter.mean[i] + (1 - beta1) * gradient;
    const float variance = parameter.variance[i] = beta2 * parameter.variance[i] + (1 - beta2) * gradient * gradient;
    parameter.value[i] -= learning_rate * (mean / correction1) / (std::sqrt(variance / correction2) + epsilon);
  }
}

}  // namespace

AxisGroup::AxisGroup(const meshckpt::Mesh& mesh, const std::string& other_axis) {
  MPI_Comm_split(MPI_COMM_WORLD, mesh.coordinate(other_axis), mesh.rank(), &comm_);
}

AxisGroup::~AxisGroup() {
  MPI_Comm_free(&comm_);
}

void AxisGroup::sum(std::vector<float>& values) const {
  MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM, comm_);
}

Network::Network(const meshckpt::Mesh& mesh, std::int64_t hidden_width)
    : along_data_(mesh, "model"),
      along_model_(mesh, "data"),
      up_(make_parameter(mesh, "up/weight", {input_width, hidden_width}, "-, model", 0.4F, 10)),
      up_bias_(make_parameter(mesh, "up/bias", {hidden_width}, "model", 0.4F, 11)),
      down_(make_parameter(mesh, "down/weight", {hidden_width, output_width}, "model, -",
                           1 / std::sqrt(static_cast<float>(hidden_width)), 12)),
      down_bias_(make_parameter(mesh, "down/bias", {output_width}, "-", 0, 13)) {}

Network::Activations Network::forward(const std::vector<Example>& batch, Random& dropout) const {
  const std::size_t width = up_bias_.value.size();
  Activations activations{{}, {}, std::vector<float>(batch.size() * output_width)};
  for (std::size_t row = 0; row < batch.size(); ++row) {
    for (std::size_t unit = 0; unit < width; ++unit) {
      float sum = up_bias_.value[unit];
      for (std::size_t in = 0; in < input_width; ++in) sum += batch[row].input[in] * up_.value[in * width + unit];
      const float hidden = std::tanh(sum);
      const float scale = std::abs(dropout.symmetric()) < dropout_rate ? 0 : 1 / (1 - dropout_rate);
      activations.hidden.push_back(hidden);
      activations.dropout_scale.push_back(scale);
      for (std::size_t out = 0; out < output_width; ++out) {
        activations.output[row * output_width + out] += hidden * scale * down_.value[unit * output_width + out];
      }
    }
  }
  along_model_.sum(activations.output);
  for (std::size_t i = 0; i < activations.output.size(); ++i)
    activations.output[i] += down_bias_.value[i % output_width];
  return activations;
}

float Network::backward(const std::vector<Example>& batch, const Activations& activations) {
  constexpr float weight = 1.0F / (global_batch * output_width);
  const std::size_t width = up_bias_.value.size();
  for (Parameter* parameter : parameters()) std::ranges::fill(parameter->gradient, 0.0F);
  float loss = 0;
  for (std::size_t row = 0; row < batch.size(); ++row) {
    std::array<float, output_width> by_output{};
    for (std::size_t out = 0; out < output_width; ++out) {
      const float miss = activations.output[row * output_width + out] - batch[row].target[out];
      loss += weight * miss * miss;
      by_output[out] = 2 * weight * miss;
      down_bias_.gradient[out] += by_output[out];
    }
    for (std::size_t unit = 0; unit < width; ++unit) {
      const float hidden = activations.hidden[row * width + unit];
      const float scale = activations.dropout_scale[row * width + unit];
      float by_unit = 0;
      for (std::size_t out = 0; out < output_width; ++out) {
        down_.gradient[unit * output_width + out] += by_output[out] * hidden * scale;
        by_unit += by_output[out] * down_.value[unit * output_width + out];
      }
      by_unit *= scale * (1 - hidden * hidden);
      up_bias_.gradient[unit] += by_unit;
      for (std::size_t in = 0; in < input_width; ++in)
        up_.gradient[in * width + unit] += by_unit * batch[row].input[in];
    }
  }
  return loss;
}

double Network::train(std::int64_t step, const std::vector<Example>& batch, Random& dropout) {
  std::vector<float> loss = {backward(batch, forward(batch, dropout))};
  along_data_.sum(loss);
  for (Parameter* parameter : parameters()) {
    along_data_.sum(parameter->gradient);
    apply_adam(*parameter, step);
  }
  return loss.front();
}

}  // namespace train
