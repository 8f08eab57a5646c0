#pragma once

#include <map>
#include <string>
#include <vector>

#include "bench/workload/model.hpp"
#include "bench/workload/options.hpp"

namespace meshckpt::bench {

/// By the name of a figure, its value in each repeat.
using Samples = std::map<std::string, std::vector<double>>;

/// One choice of layouts and writer.
struct Case {
  std::string save_layout;
  std::string restore_layout;
  std::string writer;
  std::string writer_that_ran = {};
  Samples samples = {};
  /// For "save" and "restore", the seconds of each phase on the slowest rank.
  std::map<std::string, Samples> phases = {};
};

struct Results {
  std::vector<Case> cases;
  int nodes = 1;
  /// Figures that hold for all cases.
  Samples common = {};
  /// By the way of writing or reading.
  Samples raw_writes = {};
  Samples raw_reads = {};
  Samples raw_direct_reads = {};
  /// By way, why it was asked for and has no figures.
  std::map<std::string, std::string> raw_left_out = {};
  /// Whether every read found nothing in the page cache.
  bool cold = true;
};

[[nodiscard]] double median(std::vector<double> values);
/// The name with the least median. `ways` must not be empty.
[[nodiscard]] std::string fastest_of(const Samples& ways);
/// A case's own figures with the common ones, and as each raw figure that of the fastest way.
[[nodiscard]] Samples figures_of(const Results& results, const Case& one);

[[nodiscard]] std::string results_json(const Options& options, const Model& model, const Results& results);
[[nodiscard]] std::string results_markdown(const Options& options, const Model& model, const Results& results);
/// For programs that build the same state.
[[nodiscard]] std::string model_json(const Model& model);

}  // namespace meshckpt::bench
