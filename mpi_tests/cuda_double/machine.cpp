#include "cuda_double/machine.hpp"

#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <sstream>
#include <utility>

namespace cuda_double {
namespace {

constexpr int garbage = 0xCD;
constexpr std::int64_t usual_capacity = std::int64_t{80} << 30;

std::byte* map_pages(std::int64_t bytes, int protection) {
  void* data = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) throw Refusal{Refusal::Kind::out_of_memory};  // NOLINT(performance-no-int-to-ptr)
  return static_cast<std::byte*>(data);
}

Point end_of(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->done + static_cast<std::int64_t>(stream->queue.size())};
}

/// Returns whether anything changed.
bool step(Stream& stream) {
  if (stream.done >= stream.wanted) return false;
  Work& work = stream.queue.front();
  for (const Point& point : work.after) {
    if (point.reached()) continue;
    const bool is_news = point.stream->wanted < point.position;
    Machine::want(point);
    return is_news;
  }
  if (work.run && !work.run()) return false;
  stream.queue.pop_front();
  ++stream.done;
  return true;
}

}  // namespace

bool Point::reached() const {
  return !stream || stream->done >= position;
}

Machine::Machine() {
  const char* setting = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  std::istringstream list(setting != nullptr ? setting : "0,1,2,3,4,5,6,7");
  for (int device = 0; list >> device && device >= 0 && device < 8; list.ignore()) visible.push_back(device);
  const char* queues = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");  // NOLINT(concurrency-mt-unsafe): as above
  const bool has_one = queues != nullptr && std::string(queues) == "1";
  quirks = usual_quirks_ = {.one_queue = has_one, .allocations_wait = has_one};
}

Machine& Machine::get() {
  static auto* const machine = new Machine;
  return *machine;
}

void Machine::inject(const std::string& function, int successes, Fault fault) {
  const std::scoped_lock lock(mutex);
  injection_ = {function, successes, fault};
}

bool Machine::fault_was_met() {
  const std::scoped_lock lock(mutex);
  return injection_.successes < 0;
}

void Machine::set_free_device_bytes(std::int64_t bytes) {
  const std::scoped_lock lock(mutex);
  capacity_ = used.device_bytes + used.nccl_bytes + bytes;
}

void Machine::set_patience(std::chrono::milliseconds limit) {
  const std::scoped_lock lock(mutex);
  patience = limit;
}

void Machine::set_quirks(Quirks chosen) {
  const std::scoped_lock lock(mutex);
  quirks = chosen;
}

void Machine::reset() {
  const std::scoped_lock lock(mutex);
  injection_ = {};
  capacity_.reset();
  patience = default_patience;
  quirks = usual_quirks_;
  context_lost = false;
  used = {used.device_bytes, used.pinned_bytes, used.nccl_bytes, used.communicators, used.contexts, used.device_bytes};
}

Usage Machine::usage() {
  const std::scoped_lock lock(mutex);
  return used;
}

std::vector<std::string> Machine::take_violations() {
  const std::scoped_lock lock(mutex);
  return std::exchange(violations_, {});
}

std::optional<Fault> Machine::fault_for(const std::string& function) {
  if (function != injection_.function || injection_.successes-- > 0) return std::nullopt;
  if (injection_.successes < -1 && injection_.fault != Fault::ignored) return std::nullopt;
  context_lost = injection_.fault == Fault::sticky;
  return injection_.fault;
}

void Machine::note_violation(const std::string& what) {
  std::cerr << "cuda_double: " + what + "\n";
  violations_.push_back(what);
}

void Machine::require(bool condition, const char* otherwise) {
  if (condition) return;
  note_violation(otherwise);
  throw Refusal{Refusal::Kind::misuse};
}

std::vector<int>& Machine::contexts() {
  thread_local auto* const stack = new std::vector<int>;  // outlives the destructors of statics
  return *stack;
}

int Machine::current_device() {
  if (contexts().empty()) contexts().push_back(0);
  used.contexts.insert(contexts().back());
  return contexts().back();
}

std::int64_t Machine::free_device_bytes() const {
  return capacity_.value_or(usual_capacity) - used.device_bytes - used.nccl_bytes;
}

std::byte* Machine::allocate(std::int64_t bytes, std::optional<int> device) {
  if (bytes == 0) return nullptr;
  if (quirks.allocations_wait) wait_for_device();
  if (device && bytes > free_device_bytes()) throw Refusal{Refusal::Kind::out_of_memory};
  std::byte* backing = map_pages(bytes, PROT_READ | PROT_WRITE);
  std::memset(backing, garbage, bytes);
  std::byte* data = device ? map_pages(bytes, PROT_NONE) : backing;
  allocations_[data] = {bytes, backing, device};
  (device ? used.device_bytes : used.pinned_bytes) += bytes;
  used.peak_device_bytes = std::max(used.peak_device_bytes, used.device_bytes);
  ++used.allocations;
  return data;
}

void Machine::free(void* data, bool on_device) {
  if (data == nullptr) return;
  wait_for_device();
  const auto found = allocations_.find(static_cast<std::byte*>(data));
  require(found != allocations_.end() && found->second.device.has_value() == on_device, "a free of foreign memory");
  const Allocation& allocation = found->second;
  munmap(allocation.backing, allocation.bytes);
  if (on_device) munmap(data, allocation.bytes);
  (on_device ? used.device_bytes : used.pinned_bytes) -= allocation.bytes;
  allocations_.erase(found);
}

void Machine::pin(void* data, std::int64_t bytes) {
  if (quirks.allocations_wait) wait_for_device();
  require(allocation_of(data) == nullptr, "memory that is pinned already");
  allocations_[static_cast<std::byte*>(data)] = {bytes, static_cast<std::byte*>(data), std::nullopt};
  used.pinned_bytes += bytes;
  ++used.allocations;
}

void Machine::unpin(void* data) {
  wait_for_device();
  const auto found = allocations_.extract(static_cast<std::byte*>(data));
  require(!found.empty(), "memory that is not pinned");
  require(msync(data, found.mapped().bytes, MS_ASYNC) == 0, "memory that was unmapped while it was pinned");
  used.pinned_bytes -= found.mapped().bytes;
}

const Allocation* Machine::allocation_of(const void* address) const {
  const auto* byte = static_cast<const std::byte*>(address);
  const auto found = allocations_.lower_bound(byte);
  return found != allocations_.end() && byte < found->first + found->second.bytes ? &found->second : nullptr;
}

std::byte* Machine::resolve(const void* address, std::int64_t bytes, bool on_device) {
  const Allocation* allocation = allocation_of(address);
  const bool is_device = allocation != nullptr && allocation->device;
  require(is_device == on_device, "host memory given as device memory, or the reverse");
  auto* byte = static_cast<std::byte*>(const_cast<void*>(address));
  if (allocation == nullptr) return byte;
  require(!on_device || allocation->device == current_device(), "memory of another device than the current one");
  const std::int64_t offset = byte - allocations_.lower_bound(byte)->first;
  require(offset + bytes <= allocation->bytes, "an access past the end of an allocation");
  return allocation->backing + offset;
}

void* Machine::create_stream(bool blocking) {
  auto stream = std::make_shared<Stream>();
  stream->device = current_device();
  stream->blocking = blocking;
  streams_[stream.get()] = stream;
  return stream.get();
}

void Machine::destroy_stream(void* handle) {
  require(streams_.erase(handle) == 1, "an unknown stream");
}

std::shared_ptr<Stream> Machine::stream(void* handle) {
  const int device = current_device();
  // NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA's own constants
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
    std::shared_ptr<Stream>& stream = default_streams_[device];
    if (!stream) stream = std::make_shared<Stream>(Stream{device, true, {}});
    return stream;
  }
  require(streams_.contains(handle), "an unknown stream");
  require(streams_[handle]->device == device, "a stream of another device than the current one");
  return streams_[handle];
}

Point Machine::enqueue(const std::shared_ptr<Stream>& stream, Work work) {
  const std::shared_ptr<Stream>& default_stream = default_streams_[stream->device];
  for (const std::shared_ptr<Stream>& other : busy_) {
    const bool meets_default =
        other->blocking && stream->blocking && (other == default_stream) != (stream == default_stream);
    if (other->device == stream->device && (meets_default || quirks.one_queue)) work.after.push_back(end_of(other));
  }
  stream->queue.push_back(std::move(work));
  busy_.insert(stream);
  return end_of(stream);
}

void Machine::want(const Point& point) {
  if (point.stream) point.stream->wanted = std::max(point.stream->wanted, point.position);
}

void Machine::advance() {
  for (bool changed = true; changed;) {
    changed = false;
    for (const std::shared_ptr<Stream>& stream : busy_) {
      while (step(*stream)) changed = true;
    }
  }
  std::erase_if(busy_, [](const std::shared_ptr<Stream>& stream) { return stream->queue.empty(); });
  progress.notify_all();
}

void Machine::wait(const Point& point) {
  want(point);
  advance();
  progress.wait(mutex, [&] { return point.reached(); });
}

void Machine::wait_for_device() {
  const int device = current_device();
  std::vector<Point> ends;
  for (const std::shared_ptr<Stream>& stream : busy_) {
    if (stream->device == device) ends.push_back(end_of(stream));
  }
  for (const Point& end : ends) want(end);
  for (const Point& end : ends) wait(end);
}

int Machine::devices_copying() const {
  std::set<int> devices;
  for (const std::shared_ptr<Stream>& stream : busy_) {
    if (std::ranges::any_of(stream->queue, &Work::is_copy)) devices.insert(stream->device);
  }
  return static_cast<int>(devices.size());
}

}  // namespace cuda_double

cuda_double::Control* cuda_double_control() {
  return &cuda_double::Machine::get();
}
