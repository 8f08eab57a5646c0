#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bindings.hpp"
#include "group/group.hpp"
#include "interpreter.hpp"

// The library refers to memory and owns none. These are its objects together with what must outlive them.
namespace meshckpt::python {

/// An export through DLPack or the buffer protocol. The exporter keeps the memory in place while it lasts.
using Export = nb::ndarray<nb::ro>;

struct GroupHandle {
  std::shared_ptr<internal::Group> group;
};

struct MeshHandle {
  Owned<const Mesh> mesh;
};

struct TensorHandle {
  Tensor tensor;
  std::vector<Export> exports;
  /// Whether one of them is of an immutable array on a GPU, which cannot be donated while the export lasts.
  bool prevents_donation = false;
  /// What keeps memory in place that was given by its address.
  nb::object owner = {};

  [[nodiscard]] TensorHandle with(Tensor marked) const {
    return {std::move(marked), exports, prevents_donation, owner};
  }
};

/// Bytes that Python made before a save, or takes after a restore.
struct Slot final : Savable {
  Bytes bytes;
  bool restored = false;
  /// What all ranks stored, under `OnResize::read_all`.
  std::optional<std::map<int, Bytes>> by_rank;

  [[nodiscard]] Bytes get_state() const override { return bytes; }
  void set_state(std::span<const std::byte> state) override {
    bytes.assign(state.begin(), state.end());
    restored = true;
  }
  void set_states(const std::map<int, Bytes>& states) override { by_rank = states; }
};

struct StateHandle {
  explicit StateHandle(const MeshHandle& mesh) : state(*mesh.mesh) {}
  StateHandle(const StateHandle&) = delete;
  StateHandle& operator=(const StateHandle&) = delete;

  State state;
  std::vector<Export> exports;
  std::vector<nb::object> owners;
  bool prevents_donation = false;
  std::map<std::string, Value> values;
  /// By name and feed; per-rank state has no feed.
  std::map<std::pair<std::string, std::optional<std::int64_t>>, Slot> slots;
};

struct AdapterHandle {
  Adapter adapter;
};

[[nodiscard]] inline std::vector<Adapter> adapters_of(const std::vector<AdapterHandle>& handles) {
  std::vector<Adapter> all;
  all.reserve(handles.size());
  for (const AdapterHandle& handle : handles) all.push_back(handle.adapter);
  return all;
}

}  // namespace meshckpt::python
