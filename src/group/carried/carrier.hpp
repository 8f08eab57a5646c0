#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace meshckpt::internal {

/// Tagged messages between processes that MPI did not start. It is in a library of its own, libmeshckpt_ucx.so, so that
/// only such jobs load UCX. For one thread at a time. No call waits, and each may throw `std::runtime_error`.
class Carrier {
 public:
  /// Stands for a transfer. Null for one that finished at once.
  using Ticket = void*;

  Carrier() = default;
  virtual ~Carrier() = default;
  Carrier(const Carrier&) = delete;
  Carrier& operator=(const Carrier&) = delete;

  /// Bytes by which another process can reach this one.
  [[nodiscard]] virtual std::string address() = 0;
  /// It connects to `address` at the first message for rank `to`. A `synchronous` send finishes only once it is
  /// matched.
  [[nodiscard]] virtual Ticket send(std::span<const std::byte> message, int to, const std::string& address,
                                    std::uint64_t tag, bool synchronous) = 0;
  /// From any process.
  [[nodiscard]] virtual Ticket receive(std::span<std::byte> message, std::uint64_t tag) = 0;
  [[nodiscard]] virtual bool has_message(std::uint64_t tag) = 0;
  /// Moves the transfers on, and says whether any did move.
  virtual bool progress() = 0;
  /// Once it is true, the ticket is spent.
  [[nodiscard]] virtual bool has_finished(Ticket ticket) = 0;
};

}  // namespace meshckpt::internal

/// What that library exports. The carrier listens on the network devices that `devices` names between commas. If it is
/// empty, it opens no network, and reaches only this host.
extern "C" meshckpt::internal::Carrier* meshckpt_open_carrier(const char* devices);
