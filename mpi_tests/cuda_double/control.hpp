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
/// - Each peer of a communicator takes 12 MiB for each channel, of which there are 32 unless `maxCTAs` is lower.
/// - Misuse that real hardware might let pass is refused, and recorded as a violation.
namespace cuda_double {

/// Of this process.
struct Usage {
  std::int64_t device_bytes = 0;
  std::int64_t pinned_bytes = 0;
  /// For NCCL's connections, beside `device_bytes`.
  std::int64_t nccl_bytes = 0;
  int communicators = 0;
  /// The devices that have a context.
  std::set<int> contexts;

  // Since the last reset:
  std::int64_t peak_device_bytes = 0;
  std::int64_t allocations = 0;
  std::int64_t runtime_and_driver_calls = 0;
  std::int64_t copies = 0;
  /// The most devices that had copies queued at one time.
  int devices_copying = 0;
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
  hang,     ///< For "transfer" and "join": it never ends, and no error tells of it.
};

/// What real hardware may do. `CUDA_DEVICE_MAX_CONNECTIONS=1` turns on the first two.
struct Quirks {
  /// All work on a device runs in the order in which it was queued, whatever its stream.
  bool one_queue = false;
  /// Allocating and pinning wait for all work on the device, as freeing always does.
  bool allocations_wait = false;
  /// Copies of two and three dimensions are refused.
  bool refuses_pitches = false;
  /// Batches of copies are refused.
  bool refuses_batches = false;
};

class Control {
 public:
  Control() = default;
  Control(const Control&) = delete;
  Control& operator=(const Control&) = delete;
  virtual ~Control() = default;

  /// Lets `successes` calls of `function` pass, then fails one. "transfer" names an NCCL group as it starts to run,
  /// "join" a rank's meeting with the others, and "connect" its first group with a peer.
  virtual void inject(const std::string& function, int successes, Fault fault) = 0;
  /// Whether the injected fault has been met.
  [[nodiscard]] virtual bool fault_was_met() = 0;
  /// Device memory for this process, beyond what it holds now.
  virtual void set_free_device_bytes(std::int64_t bytes) = 0;
  /// How long a send or a receive waits before it counts as unmatched.
  virtual void set_patience(std::chrono::milliseconds patience) = 0;
  virtual void set_quirks(Quirks quirks) = 0;
  /// Undoes `inject` and the setters, and restarts the counts.
  virtual void reset() = 0;

  [[nodiscard]] virtual Usage usage() = 0;
  [[nodiscard]] virtual std::vector<std::string> take_violations() = 0;
};

}  // namespace cuda_double

extern "C" cuda_double::Control* cuda_double_control();
