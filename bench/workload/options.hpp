#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "meshckpt/storage_options.hpp"

namespace meshckpt::bench {

struct ModelOptions {
  std::string name = "llama-1b";
  /// Multiplies the number of layers, or of tensors.
  double scale_tensors = 1;
  /// Multiplies the first dimension of every tensor.
  double scale_bytes = 1;
};

struct Options {
  ModelOptions model;
  /// These two have one length, and are taken in pairs.
  std::vector<std::string> save_layouts = {"fsdp"};
  std::vector<std::string> restore_layouts;
  std::vector<std::string> writers = {"automatic"};
  std::vector<std::string> measurements = {"raw", "save", "restore", "stall", "idle"};
  std::vector<std::string> raw_ways = {"shared",        "per-rank",        "shared-streamed", "per-rank-streamed",
                                       "shared-direct", "per-rank-direct", "shared-threaded", "per-rank-threaded"};
  std::filesystem::path dir = ".";
  std::filesystem::path local_dir = "/dev/shm";
  int repeats = 5;
  bool warm_up = false;
  std::string device = "cpu";
  std::string thread_level = "multiple";
  StorageOptions storage;

  [[nodiscard]] bool measures(std::string_view what) const {
    return std::find(measurements.begin(), measurements.end(), what) != measurements.end();
  }
};

/// For `plan`. A size of 0 stands for the model's usual one.
struct PlanOptions {
  int ranks = 0;
  int tensor_parallel = 0;
  int pipeline_parallel = 0;
  /// How many ranks of each stage are timed.
  int sampled_ranks = 8;
};

}  // namespace meshckpt::bench
