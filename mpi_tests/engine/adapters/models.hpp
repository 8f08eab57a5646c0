#pragma once

#include <filesystem>
#include <list>
#include <memory>

#include "engine/adapters/reference.hpp"
#include "harness/harness.hpp"
#include "meshckpt/meshckpt.hpp"

namespace meshckpt::test {

inline constexpr std::int32_t poison_number = -7;

/// Collective the first time. All ranks along the axis "x".
[[nodiscard]] const Mesh& line_mesh();

/// This rank's share of a model, and a state that refers to it.
class LocalModel {
 public:
  LocalModel() = default;
  /// Each tensor split along its first dimension.
  explicit LocalModel(const Model& model);

  /// Starts out with the right numbers.
  void add(const std::string& name, const Grid& grid, const std::vector<Box>& boxes);
  LocalModel& poison();

  [[nodiscard]] State& state() { return state_; }
  [[nodiscard]] ::testing::AssertionResult is_right() const;
  [[nodiscard]] bool is_poisoned() const;

 private:
  struct Part {
    std::string label;
    Numbers expected;
    Numbers actual;
  };
  std::list<Part> parts_;
  State state_{line_mesh()};
};

/// Collective. Saves in small blocks, to a new path.
[[nodiscard]] std::filesystem::path save_state(const State& state);
[[nodiscard]] std::filesystem::path save_model(const Model& model);

/// Collective. Whether restoring `path` with `options` gives exactly `expected`.
[[nodiscard]] ::testing::AssertionResult restores_as(const std::filesystem::path& path, const RestoreOptions& options,
                                                     const Model& expected);

/// Collective. Whether restoring into a model like `wanted` fails on every rank, and leaves its memory alone.
[[nodiscard]] ::testing::AssertionResult is_refused(const std::filesystem::path& path, const RestoreOptions& options,
                                                    const Model& wanted, ErrorCode code, Phrases phrases);

/// Local. `box` of the tensor `name`, by following the public contract of a callback by hand.
[[nodiscard]] Numbers read_by_contract(const Reader& reader, const ReshardCallback& callback, const std::string& name,
                                       const Slice& slice);

/// A test double: an adapter that is just a function.
class AdapterOf final : public CheckpointAdapter {
 public:
  using Callback = std::shared_ptr<const ReshardCallback>;
  explicit AdapterOf(std::function<Callback(const std::string&)> ask) : ask_(std::move(ask)) {}
  [[nodiscard]] Callback get_reshard_callback(const std::string& name) const override { return ask_(name); }

 private:
  std::function<Callback(const std::string&)> ask_;
};

/// A test double: a callback whose functions are the default ones unless they are set.
struct CallbackOf final : ReshardCallback {
  std::optional<std::string> name;
  std::function<std::vector<RestoreInput>(const std::string&, const Slice&)> inputs;
  std::function<Array(std::vector<Array>, const Slice&)> make;

  [[nodiscard]] std::optional<std::string> object_name() const override { return name; }
  [[nodiscard]] std::vector<RestoreInput> update_restore_inputs(const std::string& key,
                                                                const Slice& slice) const override {
    return inputs ? inputs(key, slice) : ReshardCallback::update_restore_inputs(key, slice);
  }
  [[nodiscard]] Array reshard(std::vector<Array> values, const Slice& slice) const override {
    return make ? make(std::move(values), slice) : ReshardCallback::reshard(std::move(values), slice);
  }
};

/// An adapter that has `callback` for each of `names`.
[[nodiscard]] Adapter adapter_for(const std::vector<std::string>& names, const CallbackOf& callback);

}  // namespace meshckpt::test
