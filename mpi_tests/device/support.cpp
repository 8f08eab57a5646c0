#include "device/support.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <set>
#include <thread>

#include "device/nccl.hpp"
#include "device/shared_library.hpp"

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

/// Holds `job_stream` back on a real GPU, so that work which is not ordered after it overtakes it.
void hold_job_stream() {
  static std::atomic<bool> is_held = false;
  if (emulator() != nullptr || is_held.exchange(true)) return;
  using HostFunction = void (*)(void*);
  const HostFunction hold = [](void* /*nothing*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    is_held = false;
  };
  void* launch = internal::SharedLibrary::open({"libcuda.so.1"}).symbol("cuLaunchHostFunc");
  const Gpu::Scope scope(gpu());
  EXPECT_EQ(reinterpret_cast<int (*)(Gpu::Stream, HostFunction, void*)>(launch)(job_stream(), hold, nullptr), 0);
}

void* nccl_symbol(const char* name) {
  return internal::SharedLibrary::open({"libnccl.so.2"}).symbol(name);
}

/// So that a log tells what was tested.
bool print_libraries() {
  static_cast<void>(error_of(internal::Nccl::load));
  const auto print = [](dl_phdr_info* library, std::size_t /*size*/, void* /*nothing*/) {
    const std::string name = std::filesystem::path(library->dlpi_name).filename();
    if (name.starts_with("libcuda") || name.starts_with("libnccl"))
      std::cout << "Loaded " << library->dlpi_name << "\n";
    return 0;
  };
  return rank() == 0 && dl_iterate_phdr(print, nullptr) == 0;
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
  [[maybe_unused]] static const bool once = print_libraries();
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

bool has_one_queue() {
  const char* queues = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  return queues != nullptr && std::string(queues) == "1";
}

const Gpu& gpu() {
  return Gpu::at(rank() % device_count());
}

Gpu::Stream job_stream() {
  static const auto* const stream = new Gpu::Owned<CUstream_st>(gpu().create_stream());
  return stream->get();
}

DeviceOptions for_any_size(DeviceOptions device) {
  device.min_nccl_bytes = 0;
  return device;
}

Mesh make_mesh(const DeviceOptions& device, const LogCallback& log) {
  return {MPI_COMM_WORLD,
          {{"data", -1}, {"model", ranks() % 2 == 0 ? 2 : ranks()}},
          {.deadline = std::chrono::minutes(2), .log = log, .device = for_any_size(device)}};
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

std::string device_transport() {
  return nccl_version().empty() || ranks() == 1 ? "mpi" : "nccl";
}

DeviceBytes::DeviceBytes(const Bytes& content, const Gpu& device)
    : gpu_(&device), size_(content.size()), memory_(size_ == 0 ? nullptr : device.allocate(std::ssize(content))) {
  if (gpu_ == &gpu()) queue(content, false);
}

DeviceBytes::~DeviceBytes() {
  if (!sources_.empty()) static_cast<void>(error_of([] { gpu().wait(job_stream()); }));
}

void DeviceBytes::write(const Bytes& content) {
  queue(content, true);
}

void DeviceBytes::queue(const Bytes& content, bool holds_stream) {
  if (content.empty()) return;
  std::byte* source = sources_.emplace_back(gpu_->allocate_pinned(std::ssize(content))).get();
  std::ranges::copy(content, source);
  if (holds_stream) hold_job_stream();  // only now, since the allocation may wait for the stream
  gpu_->copy({source, Memory::host}, {data()}, {std::ssize(content)}, job_stream());
}

Bytes DeviceBytes::read() const {
  Bytes content(size_);
  if (content.empty()) return content;
  gpu_->copy({data()}, {content.data(), Memory::host}, {std::ssize(content)}, job_stream());
  gpu_->wait(job_stream());
  return content;
}

JobCommunicator::JobCommunicator() {
  internal::Nccl::load();
  using Id = std::array<char, 128>;
  Id id = {};
  gather_all(rank() == 0 ? internal::Nccl::new_id() : "").front().copy(id.data(), id.size());
  const Gpu::Scope scope(gpu());
  const auto join = reinterpret_cast<int (*)(void**, int, Id, int)>(nccl_symbol("ncclCommInitRank"));
  EXPECT_EQ(join(&handle_, ranks(), id, ranks() - 1 - rank()), 0);
}

JobCommunicator::~JobCommunicator() {
  EXPECT_EQ(reinterpret_cast<int (*)(void*)>(nccl_symbol("ncclCommAbort"))(handle_), 0);
}

void JobCommunicator::pass_on(const DeviceBytes* from, const DeviceBytes* to, Gpu::Stream stream) const {
  const auto nccl = internal::Nccl::borrow(handle_);
  const auto message = [&](const DeviceBytes* bytes, int distance) -> std::vector<internal::NcclMessage> {
    if (bytes == nullptr) return {};
    return {{(nccl->rank() + distance) % ranks(), bytes->data(), static_cast<std::int64_t>(*bytes->buffer().bytes())}};
  };
  nccl->launch(message(from, ranks() - 1), message(to, 1), stream);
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
