#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "bench/workload/options.hpp"
#include "meshckpt/mesh.hpp"
#include "meshckpt/tensor.hpp"

namespace meshckpt::bench {

/// The memory that a rank's tensors live in. Nothing else in the benchmark knows where that is.
class StateMemory {
 public:
  virtual ~StateMemory() = default;

  [[nodiscard]] virtual Buffer buffer(std::int64_t offset, std::int64_t bytes) = 0;
  virtual void store(std::int64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void load(std::int64_t offset, std::span<std::byte> out) = 0;
  virtual void poison() = 0;

  /// Host memory of the same size for the baselines to write from and read into. It may be the state's own.
  [[nodiscard]] virtual std::span<std::byte> host_bytes() = 0;
  /// The baseline of a stall: one copy of the first `bytes` to host memory, which is warm from the second call on.
  virtual void copy_out(std::int64_t bytes) = 0;
};

/// All its pages are touched.
[[nodiscard]] std::unique_ptr<StateMemory> allocate_state(const Mesh& mesh, const Options& options, std::int64_t bytes);

}  // namespace meshckpt::bench
