#include "plan/plan.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal {

std::int64_t PlanTensor::bytes() const {
  return element_count(shape) * element_bytes();
}

void Round::add_peers(std::set<int>& peers) const {
  for (const Link& link : holders) peers.insert(link.peer);
  for (const Link& link : owners) {
    peers.insert(link.peer);
    peers.insert(link.relays.begin(), link.relays.end());
  }
}

std::int64_t Plan::position_of(const Round& round) const {
  const Unit& unit = units[round.unit];
  return unit.start + (round.number == 0 ? 0 : unit_bytes(*this, unit) / round_counts[round.unit] * round.number);
}

View Plan::in_chunk(const Fragment& fragment, std::byte* chunk, Memory memory) const {
  const PlanTensor& tensor = tensors[fragment.tensor];
  Dims strides = dense_strides(tensor.shape, tensor.element_bytes());
  for (std::size_t d = 0; d < strides.size(); ++d) {
    if (fragment.region.count[d] > 1) strides[d] *= fragment.region.step[d];
  }
  return {chunk + fragment.chunk_offset, tensor.dtype, fragment.region.count, std::move(strides), memory};
}

View Plan::in_message(const Fragment& fragment, std::byte* at, Memory memory) const {
  return View::dense(at, tensors[fragment.tensor].dtype, fragment.region.count, memory);
}

std::int64_t tiny_tensor_limit(std::int64_t block_bytes) noexcept {
  return std::clamp(block_bytes, 4 * kib, small_tensor_bytes);
}

void add_units(Plan& plan, const std::vector<std::uint32_t>& members, const Unit& model, std::int64_t block_bytes,
               std::int64_t run_bytes) {
  const std::int64_t tiny_limit = tiny_tensor_limit(block_bytes);
  std::int64_t room = 0;
  for (const std::uint32_t tensor : members) {
    const std::int64_t bytes = plan.tensors[tensor].bytes();
    if (bytes == 0 || bytes >= tiny_limit) continue;
    if (bytes > room) {
      plan.units.emplace_back(model).packed = true;
      room = run_bytes;
    }
    plan.units.back().tensors.push_back(tensor);
    room -= bytes;
  }
  for (const std::uint32_t tensor : members) {
    if (plan.tensors[tensor].bytes() >= tiny_limit) plan.units.emplace_back(model).tensors = {tensor};
  }
}

std::int64_t unit_bytes(const Plan& plan, const Unit& unit) {
  std::int64_t bytes = 0;
  for (const std::uint32_t tensor : unit.tensors) bytes += plan.tensors[tensor].bytes();
  return bytes;
}

}  // namespace meshckpt::internal
