#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cuda_double/control.hpp"
#include "device/gpu.hpp"
#include "harness/harness.hpp"
#include "meshckpt/meshckpt.hpp"

namespace meshckpt::test {

using internal::Gpu;

/// The test double, or null on real hardware.
[[nodiscard]] cuda_double::Control* emulator();

/// Skips without a GPU, and fails if the double saw misuse.
class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
};

/// For what only the double can inject or observe.
class EmulatedGpuTest : public GpuTest {
 protected:
  void SetUp() override;
};

/// For tests of what happens between ranks with NCCL.
#define MESHCKPT_SKIP_WITHOUT_NCCL() \
  if (device_transport() != "nccl") GTEST_SKIP() << "This test needs NCCL and several ranks."

/// For tests in which one stream must overtake another.
#define MESHCKPT_SKIP_WITH_ONE_QUEUE() \
  if (has_one_queue()) GTEST_SKIP() << "This test needs several hardware queues."
[[nodiscard]] bool has_one_queue();

/// This rank's GPU, and the stream that stands for the training job's.
[[nodiscard]] const Gpu& gpu();
[[nodiscard]] Gpu::Stream job_stream();

/// The options with which NCCL carries even the few bytes of a test.
[[nodiscard]] DeviceOptions for_any_size(DeviceOptions device = {});
/// All ranks, on the axes "data" and "model": 2×2 on four ranks, 1×3 on three. Its options are `for_any_size`.
[[nodiscard]] Mesh make_mesh(const DeviceOptions& device = {}, const LogCallback& log = {});

/// Saves and restores that follow `job_stream`. The saves have blocks so small that modest tensors take many rounds.
[[nodiscard]] StorageOptions small_rounds();
[[nodiscard]] SaveOptions save_options(Writer writer = Writer::automatic);
[[nodiscard]] RestoreOptions restore_options();

/// What a report names for an exchange between devices that nothing keeps from NCCL.
[[nodiscard]] std::string device_transport();

/// Bytes in device memory.
class DeviceBytes {
 public:
  /// As `write`, but the stream is not held back.
  explicit DeviceBytes(const Bytes& content, const Gpu& device = gpu());
  ~DeviceBytes();
  DeviceBytes(DeviceBytes&&) = default;
  DeviceBytes& operator=(DeviceBytes&&) = delete;

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] Buffer buffer() const { return {data(), size_, Memory::device}; }

  /// Only queues the change on `job_stream`, as a training step does: who does not wait for that sees older bytes.
  void write(const Bytes& content);
  /// Waits for nothing but `job_stream`, so it sees older bytes if the library has left work behind.
  [[nodiscard]] Bytes read() const;

 private:
  void queue(const Bytes& content, bool holds_stream);

  const Gpu* gpu_;
  std::size_t size_;
  Gpu::Owned<std::byte> memory_;
  /// What queued writes read from.
  std::vector<Gpu::Owned<std::byte>> sources_;
};

/// The job's own communicator, blocking as most are, with the ranks in reverse.
class JobCommunicator {
 public:
  JobCommunicator();
  ~JobCommunicator();
  JobCommunicator(const JobCommunicator&) = delete;
  JobCommunicator& operator=(const JobCommunicator&) = delete;

  [[nodiscard]] void* handle() const { return handle_; }

  /// Only queues it on `stream`: each rank's `from` goes to the next rank's `to`. A null one is left out.
  void pass_on(const DeviceBytes* from, const DeviceBytes* to, Gpu::Stream stream) const;

 private:
  void* handle_ = nullptr;
};

/// A `Shard` in device memory.
class DeviceShard {
 public:
  DeviceShard(const Mesh& mesh, DType dtype, const Shape& shape, const std::string& layout, std::uint64_t seed = 0);

  [[nodiscard]] Tensor tensor() const;
  [[nodiscard]] DeviceBytes& bytes() { return device_; }
  void fill(std::uint64_t seed);
  void poison();
  [[nodiscard]] ::testing::AssertionResult holds_pattern(std::uint64_t seed = 0) const;
  [[nodiscard]] ::testing::AssertionResult holds_poison() const;

 private:
  DType dtype_;
  Shape shape_;
  Layout layout_;
  Box box_;
  DeviceBytes device_;
};

/// A few tensors on devices: split by columns and by rows, uneven, replicated, tiny and empty.
class DeviceModel {
 public:
  explicit DeviceModel(const Mesh& mesh, std::uint64_t seed = 0);

  [[nodiscard]] const State& state() const { return state_; }
  void fill(std::uint64_t seed);
  void poison();
  [[nodiscard]] ::testing::AssertionResult holds_pattern(std::uint64_t seed = 0) const;
  /// Collective. Poisons it, restores it from `path`, and compares.
  [[nodiscard]] ::testing::AssertionResult restores(const std::filesystem::path& path, std::uint64_t seed = 0);

 private:
  std::map<std::string, DeviceShard> shards_;
  State state_;
};

}  // namespace meshckpt::test
