#include "round_trips/scenario.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>

#include "geometry/mesh_shape.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::test {
namespace {

std::string describe_share(const Share& share) {
  constexpr std::array strides = {"dense", "padded", "spaced", "transposed", "reversed"};
  if (share.form == Share::Form::absent) return "absent";
  std::string text = "pieces";
  if (share.form == Share::Form::sharded) text = fmt::format(R"(layout "{}":)", to_string(share.layout));
  if (share.form == Share::Form::flat_range) text = fmt::format("range [{}, {}) of", share.begin, share.end);
  for (const Box& box : share.boxes) text += " " + to_string(box);
  return fmt::format("{}, {}{}", text, strides.at(static_cast<std::size_t>(share.arrangement.strides)),
                     share.arrangement.on_host ? ", on the host" : "");
}

std::string describe_holding(const char* verb, const Holding& holding) {
  std::string text = fmt::format("  {} {}\n", verb, to_string(holding.dtype));
  for (std::size_t rank = 0; rank < holding.shares.size(); ++rank) {
    text += fmt::format("    rank {}: {}\n", rank, describe_share(holding.shares[rank]));
  }
  return text;
}

}  // namespace

std::string describe(const Scenario& scenario) {
  const StorageOptions& storage = scenario.save_options.storage;
  const RestoreOptions& restore = scenario.restore_options;
  std::string text = fmt::format(
      "save on {}: block_bytes {}, transfer_bytes {}, alignment {}, part_files {}, writers_per_node {}, check_replicas "
      "{}\n"
      "restore on {}: validation {}, readers {}, replica_axis \"{}\"\n",
      internal::format_axes(scenario.saving.axes), storage.block_bytes, storage.transfer_bytes, storage.alignment,
      storage.part_files, storage.writers_per_node, scenario.save_options.check_replicas,
      internal::format_axes(scenario.restoring.axes), static_cast<int>(restore.validation),
      static_cast<int>(restore.readers), restore.replica_axis);
  if (const std::optional<LocalWay>& way = scenario.local) {
    text += fmt::format("{} copies, from hosts {} to {}; borrow {}, shared too {}, drains {}\n", way->copies,
                        ::testing::PrintToString(way->saving_hosts), ::testing::PrintToString(way->restoring_hosts),
                        way->borrow, way->is_shared_too, way->drains);
  }
  for (const TensorScenario& tensor : scenario.tensors) {
    text +=
        fmt::format("{}: {}{}\n{}{}", tensor.name, to_string(tensor.stored_dtype), internal::format_shape(tensor.shape),
                    describe_holding("saved from", tensor.saved), describe_holding("restored into", tensor.restored));
  }
  return text;
}

}  // namespace meshckpt::test
