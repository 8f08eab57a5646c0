#pragma once

#include <mpi.h>

#include <cstdint>
#include <string>
#include <vector>

#include <meshckpt/meshckpt.hpp>

#include "input.hpp"
#include "random.hpp"

namespace train {

/// This rank's shard of one weight, with its gradient and Adam's two moments.
struct Parameter {
  std::string name;
  meshckpt::Shape shape;
  meshckpt::Layout layout;
  std::vector<float> value;
  std::vector<float> gradient;
  std::vector<float> mean;
  std::vector<float> variance;
};

/// The ranks that differ from this one along a single axis of the mesh.
class AxisGroup {
 public:
  AxisGroup(const meshckpt::Mesh& mesh, const std::string& other_axis);
  ~AxisGroup();
  AxisGroup(const AxisGroup&) = delete;
  AxisGroup& operator=(const AxisGroup&) = delete;

  /// Collective. Replaces `values` with their sum over the group.
  void sum(std::vector<float>& values) const;

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
};

/// Two layers with tanh and dropout between them. The hidden units are split along "model", the batch along "data".
class Network {
 public:
  /// Collective. The initial weights do not depend on the mesh.
  Network(const meshckpt::Mesh& mesh, std::int64_t hidden_width);

  /// Collective. Takes Adam's step number `step`, counted from 1, and returns the mean loss of the global batch.
  double train(std::int64_t step, const std::vector<Example>& batch, Random& dropout);

  [[nodiscard]] std::vector<Parameter*> parameters() { return {&up_, &up_bias_, &down_, &down_bias_}; }

 private:
  /// What the backward pass needs of the forward one. Each is batch by width.
  struct Activations {
    std::vector<float> hidden;
    std::vector<float> dropout_scale;
    std::vector<float> output;
  };

  Activations forward(const std::vector<Example>& batch, Random& dropout) const;
  /// Sets the gradients for this rank's examples, and returns their share of the loss.
  float backward(const std::vector<Example>& batch, const Activations& activations);

  AxisGroup along_data_;
  AxisGroup along_model_;
  Parameter up_;
  Parameter up_bias_;
  Parameter down_;
  Parameter down_bias_;
};

}  // namespace train
