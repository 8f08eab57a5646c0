#pragma once

#include <exception>
#include <memory>
#include <string>
#include <string_view>

namespace meshckpt {

namespace internal {
struct ErrorDetails;
}

/// Why a call failed. Later releases may add codes at the end.
enum class ErrorCode {
  invalid_argument,   ///< The call is wrong in itself: a bad layout, a hole, ranks that disagree.
  mismatch,           ///< The state and the checkpoint are both sound, but differ.
  not_found,          ///< No such checkpoint, step or entry.
  already_exists,     ///< The target exists and may not be replaced.
  corrupt,            ///< Stored bytes are damaged, cut off or missing. Trying again does not help.
  unsupported,        ///< A newer format, an unknown dtype, or a feature that this build lacks.
  permission_denied,  ///< The file system refused, or is read-only.
  no_space,           ///< A full disk or an exhausted quota.
  io,                 ///< Any other failure of the storage. It may pass.
  out_of_memory,      ///< Host or device memory ran out.
  communication,      ///< MPI or NCCL failed.
  device,             ///< CUDA failed.
  callback,           ///< The caller's own code threw.
  conflict,           ///< Another job has taken over the run folder.
  internal,           ///< A fault in meshckpt.
};

[[nodiscard]] std::string_view to_string(ErrorCode code) noexcept;

/// What every call throws. A collective call throws equal errors on all ranks.
class Error : public std::exception {
 public:
  Error(ErrorCode code, std::string cause, std::string subject = {}, int rank = -1, std::string action = {});

  [[nodiscard]] ErrorCode code() const noexcept;
  /// What went wrong, and where it is known, what to do about it.
  [[nodiscard]] const std::string& cause() const noexcept;
  /// The entry or file concerned; may be empty.
  [[nodiscard]] const std::string& subject() const noexcept;
  /// The lowest rank that met the failure, or -1 if it belongs to no one rank.
  [[nodiscard]] int rank() const noexcept;
  /// What was being done, such as "restore run/step_00000200"; may be empty.
  [[nodiscard]] const std::string& action() const noexcept;
  /// "cannot ACTION: SUBJECT: CAUSE (on rank RANK)", less the parts that are empty or repeated.
  [[nodiscard]] const char* what() const noexcept override;

 private:
  std::shared_ptr<const internal::ErrorDetails> details_;  // shared, so that copying an error cannot throw
};

}  // namespace meshckpt
