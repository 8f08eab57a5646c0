#include "device/support.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <set>

namespace meshckpt::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs between tests
bool expects_the_double() {
  return std::getenv("MESHCKPT_TEST_EMULATED") != nullptr;
}

/// NCCL takes ranks on one GPU if it believes that they are on different hosts.
void let_ranks_share_gpus() {
  setenv("NCCL_HOSTID", ("rank-" + std::to_string(rank())).c_str(), 1);
  setenv("NCCL_NET", "Socket", 0);
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  setenv("NCCL_P2P_DISABLE", "1", 0);
  setenv("NCCL_SHM_DISABLE", "1", 0);
}
// NOLINTEND(concurrency-mt-unsafe)

/// Collective.
bool ranks_share_gpus() {
  const std::vector<std::string> ids = gather_all(gpu().bus_id());
  return std::set(ids.begin(), ids.end()).size() < ids.size();
}

/// Keeps a real GPU busy for a while, so that work which is not ordered after `job_stream` overtakes it.
void delay_job_stream() {
  constexpr std::int64_t bytes = std::int64_t{256} << 20;
  if (emulator() != nullptr) return;
  static const auto* const ballast = new Gpu::Owned<std::byte>(gpu().allocate(bytes));
  for (int pass = 0; pass < 8; ++pass) gpu().zero({ballast->get()}, {bytes}, job_stream());
}

Bytes poison_of(std::size_t size) {
  Bytes poison(size, poison_byte);
  return poison;
}

}  // namespace

cuda_double::Control* emulator() {
  if (device_count() == 0) return nullptr;
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), "cuda_double_control");
  return function == nullptr ? nullptr : reinterpret_cast<decltype(&cuda_double_control)>(function)();
}

void GpuTest::SetUp() {
  ASSERT_EQ(emulator() != nullptr, expects_the_double())
      << "the double must be loaded if, and only if, it is asked for";
  if (device_count() == 0) GTEST_SKIP() << "There is no GPU here.";
  if (ranks_share_gpus()) let_ranks_share_gpus();
  if (emulator() != nullptr) emulator()->reset();
}

void GpuTest::TearDown() {
  if (emulator() == nullptr) return;
  EXPECT_EQ(emulator()->take_violations(), std::vector<std::string>{});
  emulator()->reset();
}

void EmulatedGpuTest::SetUp() {
  GpuTest::SetUp();
  if (emulator() == nullptr && !IsSkipped()) GTEST_SKIP() << "This test needs the double.";
}

const Gpu& gpu() {
  return Gpu::at(rank() % device_count());
}

Gpu::Stream job_stream() {
  static const auto* const stream = new Gpu::Owned<CUstream_st>(gpu().create_stream());
  return stream->get();
}

Mesh make_mesh(const DeviceOptions& device, const LogCallback& log) {
  return {MPI_COMM_WORLD,
          {{"data", -1}, {"model", ranks() % 2 == 0 ? 2 : ranks()}},
          {.deadline = std::chrono::minutes(2), .log = log, .device = device}};
}

StorageOptions small_rounds() {
  return {.block_bytes = 4096, .transfer_bytes = 16384};
}

SaveOptions save_options(Writer writer) {
  return {.overwrite = true, .writer = writer, .storage = small_rounds(), .stream = job_stream()};
}

RestoreOptions restore_options() {
  return {.stream = job_stream()};
}

std::int64_t sum_of(std::int64_t number) {
  std::int64_t sum = 0;
  for (const std::string& text : gather_all(std::to_string(number))) sum += std::stoll(text);
  return sum;
}

std::string device_transport() {
  return nccl_version().empty() || ranks() == 1 ? "mpi" : "nccl";
}

DeviceBytes::DeviceBytes(const Bytes& content, const Gpu& device)
    : gpu_(&device), size_(content.size()), memory_(size_ == 0 ? nullptr : device.allocate(std::ssize(content))) {
  if (gpu_ == &gpu()) write(content);
}

DeviceBytes::~DeviceBytes() {
  if (!sources_.empty()) static_cast<void>(error_of([] { gpu().wait(job_stream()); }));
}

void DeviceBytes::write(const Bytes& content) {
  if (content.empty()) return;
  std::byte* source = sources_.emplace_back(gpu_->allocate_pinned(std::ssize(content))).get();
  std::ranges::copy(content, source);
  delay_job_stream();
  gpu_->copy({source, Memory::host}, {data()}, {std::ssize(content)}, job_stream());
}

Bytes DeviceBytes::read() const {
  Bytes content(size_);
  if (content.empty()) return content;
  gpu_->copy({data()}, {content.data(), Memory::host}, {std::ssize(content)}, job_stream());
  gpu_->wait(job_stream());
  return content;
}

DeviceShard::DeviceShard(const Mesh& mesh, DType dtype, const Shape& shape, const std::string& layout,
                         std::uint64_t seed)
    : dtype_(dtype),
      shape_(shape),
      layout_(Layout::parse(layout)),
      box_(mesh.local_box(shape, layout_)),
      device_(pattern(dtype, shape, box_, seed)) {}

Tensor DeviceShard::tensor() const {
  return Tensor::sharded(dtype_, device_.buffer(), shape_, layout_);
}

void DeviceShard::fill(std::uint64_t seed) {
  device_.write(pattern(dtype_, shape_, box_, seed));
}

void DeviceShard::poison() {
  device_.write(poison_of(box_.size() * size_of(dtype_)));
}

::testing::AssertionResult DeviceShard::holds_pattern(std::uint64_t seed) const {
  return same_bits(device_.read(), pattern(dtype_, shape_, box_, seed));
}

::testing::AssertionResult DeviceShard::holds_poison() const {
  return same_bits(device_.read(), poison_of(box_.size() * size_of(dtype_)));
}

DeviceModel::DeviceModel(const Mesh& mesh, std::uint64_t seed) : state_(mesh) {
  const auto add = [&](const std::string& name, DType dtype, const Shape& shape, const std::string& layout) {
    state_.add(name, shards_.try_emplace(name, mesh, dtype, shape, layout, seed).first->second.tensor());
  };
  add("columns", DType::float32, {301, 203}, "-, model");
  add("rows", DType::bfloat16, {211, 300}, "data+model, -");
  add("heads", DType::int64, {9, 31, 50}, "-, model, data");
  add("replicated", DType::uint8, {70001}, "-");
  add("bias", DType::float32, {5}, "model");
  add("scale", DType::float64, {}, "");
  add("empty", DType::float32, {0, 8}, "-, model");
}

void DeviceModel::fill(std::uint64_t seed) {
  for (auto& [name, shard] : shards_) shard.fill(seed);
}

void DeviceModel::poison() {
  for (auto& [name, shard] : shards_) shard.poison();
}

::testing::AssertionResult DeviceModel::holds_pattern(std::uint64_t seed) const {
  for (const auto& [name, shard] : shards_) {
    if (auto result = shard.holds_pattern(seed); !result) return result << " in " << name;
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult DeviceModel::restores(const std::filesystem::path& path, std::uint64_t seed) {
  poison();
  restore(path, state_, restore_options());
  return holds_pattern(seed);
}

}  // namespace meshckpt::test
