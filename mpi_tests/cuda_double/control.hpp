#pragma once

#include <chrono>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

/// A strict test double of the CUDA runtime and NCCL, with eight GPUs that `CUDA_VISIBLE_DEVICES` selects from.
///
/// - Device memory faults when the host touches it, and starts as garbage.
/// - Work on a stream runs only once something waits for it, so a missing synchronisation gives wrong bytes.
/// - A send or a receive ends only together with its match, and a rank that aborts leaves its peers waiting.
/// - An abort returns only once all ranks of the communicator have called it.
/// - Misuse that real hardware might let pass is refused, and recorded as a violation.
namespace cuda_double {

/// Of this process.
struct Usage {
  std::int64_t device_bytes = 0;
  std::int64_t pinned_bytes = 0;
  int communicators = 0;
  /// The devices that have a context.
  std::set<int> contexts;

  // Since the last reset:
  std::int64_t peak_device_bytes = 0;
  std::int64_t allocations = 0;
  std::int64_t copies = 0;
  std::int64_t pinned_copy_bytes = 0;
  std::int64_t pageable_copy_bytes = 0;
  std::int64_t nccl_sent_bytes = 0;
  int communicators_made = 0;
  /// The most peers that one communicator has connected.
  int nccl_peers = 0;
};

enum class Fault {
  error,    ///< The call returns an error. With "transfer", the communicator gets an asynchronous one.
  sticky,   ///< As after a kernel's fault: every later call to the runtime fails too.
  ignored,  ///< This and every later call of the function succeeds, but does nothing.
  hang,     ///< For "transfer": the group never ends, and no error tells of it.
};

class Control {
 public:
  Control() = default;
  Control(const Control&) = delete;
  Control& operator=(const Control&) = delete;
  virtual ~Control() = default;

  /// Lets `successes` calls of `function` pass, then fails one. "transfer" names an NCCL group as it starts to run.
  virtual void inject(const std::string& function, int successes, Fault fault) = 0;
  /// Whether the injected fault has been met.
  [[nodiscard]] virtual bool fault_was_met() = 0;
  /// Device memory for this process, beyond what it holds now.
  virtual void set_free_device_bytes(std::int64_t bytes) = 0;
  /// How long a send or a receive waits before it counts as unmatched.
  virtual void set_patience(std::chrono::milliseconds patience) = 0;
  /// Undoes the three setters, and restarts the counts.
  virtual void reset() = 0;

  [[nodiscard]] virtual Usage usage() = 0;
  [[nodiscard]] virtual std::vector<std::string> take_violations() = 0;
};

}  // namespace cuda_double

extern "C" cuda_double::Control* cuda_double_control();
