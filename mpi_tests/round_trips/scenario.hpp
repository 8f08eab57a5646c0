#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "meshckpt/restore.hpp"
#include "meshckpt/save.hpp"

namespace meshckpt::test {

/// How a piece lies in memory.
struct Arrangement {
  enum class Strides { dense, padded, spaced, transposed, reversed };
  Strides strides = Strides::dense;
  bool on_host = false;
};

/// One rank's share of a tensor.
struct Share {
  enum class Form { absent, sharded, flat_range, pieces };
  Form form = Form::absent;
  /// The shard, the box that the range counts in, or the pieces.
  std::vector<Box> boxes = {};
  Layout layout = {};
  std::int64_t begin = 0;
  std::int64_t end = 0;
  Arrangement arrangement = {};
};

/// A tensor in the saving or the restoring job.
struct Holding {
  DType dtype = DType::uint8;
  /// By rank.
  std::vector<Share> shares;
};

struct TensorScenario {
  std::string name;
  Shape shape;
  DType stored_dtype = DType::uint8;
  Holding saved;
  Holding restored;
};

/// The first `ranks` ranks of the test.
struct Job {
  int ranks = 1;
  std::vector<Axis> axes;
};

/// A way through the local tier. Hosts are numbered from 0.
struct LocalWay {
  /// By rank.
  std::vector<int> saving_hosts;
  std::vector<int> restoring_hosts;
  int copies = 1;
  bool borrow = false;
  /// Whether the shared tier saves the step too, and whether the restoring job drains it.
  bool is_shared_too = false;
  bool drains = false;
};

/// Everything about one save and one restore. All ranks have the same.
struct Scenario {
  Job saving;
  Job restoring;
  SaveOptions save_options;
  RestoreOptions restore_options;
  std::vector<TensorScenario> tensors;
  std::optional<LocalWay> local = {};
};

/// Only inside a RapidCheck property.
[[nodiscard]] Scenario generate_scenario(int ranks, Writer writer);

[[nodiscard]] LocalWay generate_local_way(const Scenario& scenario);

[[nodiscard]] std::string describe(const Scenario& scenario);

}  // namespace meshckpt::test
