#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "cuda_double/control.hpp"

namespace cuda_double {

struct Stream;

/// The first `position` pieces of work of a stream.
struct Point {
  std::shared_ptr<Stream> stream;
  std::int64_t position = 0;

  [[nodiscard]] bool reached() const;
};

struct Work {
  std::vector<Point> after;
  /// Returns false to be called again later.
  std::function<bool()> run;
  bool is_copy = false;
};

struct Stream {
  int device = 0;
  /// Ordered with the device's default stream.
  bool blocking = true;
  std::deque<Work> queue;
  std::int64_t done = 0;
  std::int64_t wanted = 0;
};

struct Event {
  int device = 0;
  Point point;
  bool polled = false;
};

struct Allocation {
  std::int64_t bytes = 0;
  /// Where the bytes really are.
  std::byte* backing = nullptr;
  /// Nothing for pinned host memory.
  std::optional<int> device;
};

/// Thrown inside the double, and turned into an error code where a call returns.
struct Refusal {
  enum class Kind { misuse, injected, out_of_memory, no_device, pitch } kind;
};

/// All GPUs of the process. Hold `mutex` for all but the methods of `Control`.
class Machine final : public Control {
 public:
  [[nodiscard]] static Machine& get();

  void inject(const std::string& function, int successes, Fault fault) override;
  [[nodiscard]] bool fault_was_met() override;
  void set_free_device_bytes(std::int64_t bytes) override;
  void set_patience(std::chrono::milliseconds limit) override;
  void set_quirks(Quirks chosen) override;
  void reset() override;
  [[nodiscard]] Usage usage() override;
  [[nodiscard]] std::vector<std::string> take_violations() override;

  [[nodiscard]] std::optional<Fault> fault_for(const std::string& function);
  void note_violation(const std::string& what);
  /// Refuses the call unless `condition` holds.
  void require(bool condition, const char* otherwise);

  /// The calling thread's stack of contexts, by device.
  [[nodiscard]] static std::vector<int>& contexts();
  /// As in the runtime, a thread without a context gets one on device 0.
  [[nodiscard]] int current_device();

  [[nodiscard]] std::int64_t free_device_bytes() const;
  [[nodiscard]] std::byte* allocate(std::int64_t bytes, std::optional<int> device);
  void free(void* data, bool on_device);
  void pin(void* data, std::int64_t bytes);
  void unpin(void* data);
  [[nodiscard]] const Allocation* allocation_of(const void* address) const;
  /// Where the double may touch these bytes. It refuses memory of the other kind, or past the end of an allocation.
  [[nodiscard]] std::byte* resolve(const void* address, std::int64_t bytes, bool on_device);

  [[nodiscard]] void* create_stream(bool blocking);
  void destroy_stream(void* handle);
  /// It must belong to the current device.
  [[nodiscard]] std::shared_ptr<Stream> stream(void* handle);
  Point enqueue(const std::shared_ptr<Stream>& stream, Work work);

  /// Lets the work up to `point` run, and what that depends on, and nothing else.
  static void want(const Point& point);
  /// Runs what is wanted, as far as it can go.
  void advance();
  void wait(const Point& point);
  void wait_for_device();
  /// How many devices have copies queued.
  [[nodiscard]] int devices_copying() const;

  std::mutex mutex;
  std::condition_variable_any progress;
  bool initialised = false;
  bool context_lost = false;
  /// The physical number of each visible device.
  std::vector<int> visible;
  std::map<void*, std::unique_ptr<Event>> events;
  std::chrono::milliseconds patience = default_patience;
  Quirks quirks;
  Usage used;

 private:
  static constexpr std::chrono::seconds default_patience{60};
  struct Injection {
    std::string function;
    int successes = 0;
    Fault fault = Fault::error;
  };

  Machine();

  Quirks usual_quirks_;
  Injection injection_;
  std::optional<std::int64_t> capacity_;
  std::vector<std::string> violations_;
  std::map<const std::byte*, Allocation, std::greater<>> allocations_;
  std::map<void*, std::shared_ptr<Stream>> streams_;
  std::map<int, std::shared_ptr<Stream>> default_streams_;
  /// Those with work left, destroyed ones too.
  std::set<std::shared_ptr<Stream>> busy_;
};

}  // namespace cuda_double
