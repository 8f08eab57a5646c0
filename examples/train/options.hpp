#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <meshckpt/meshckpt.hpp>

namespace train {

struct Options {
  std::filesystem::path dir = {};
  std::int64_t steps = 1000;
  std::int64_t save_every = 100;
  std::filesystem::path local_dir = {};
  std::int64_t local_every = 10;
  int model_parallel = 1;
  meshckpt::Writer writer = meshckpt::Writer::direct;
  meshckpt::Memory device = meshckpt::Memory::host;
  std::int64_t hidden = 64;
  std::int64_t log_every = 100;
  std::int64_t pause_ms = 0;
  std::vector<std::string> on_durable = {};
  bool help = false;
};

/// Throws `std::invalid_argument`, with a message for the user.
[[nodiscard]] Options parse_options(int argc, char** argv);

[[nodiscard]] std::string_view usage();

}  // namespace train
