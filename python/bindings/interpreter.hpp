#pragma once

#include <unistd.h>

#include <memory>
#include <string_view>
#include <utility>

#include "bindings.hpp"

namespace meshckpt::python {

/// Makes an `Error` that leaves a bound function a `meshckpt.Error`.
void translate_errors();

/// Text for people, whatever bytes it holds.
[[nodiscard]] nb::str lenient_text(std::string_view text);

[[nodiscard]] bool on_main_thread() noexcept;

/// Called at exit, with the GIL. Waits for the threads that are in Python, and keeps all but the main one out after.
void close_to_threads();
[[nodiscard]] bool is_exiting() noexcept;

/// Holds the GIL, on any thread, unless the interpreter is going away. Within one that succeeded, all succeed.
class InPython {
 public:
  InPython() noexcept;
  ~InPython();
  InPython(const InPython&) = delete;
  InPython& operator=(const InPython&) = delete;

  explicit operator bool() const noexcept { return entered_; }

 private:
  bool entered_ = false;
  PyGILState_STATE before_ = {};
};

/// The `Error` that stands for a Python exception on its way through the library. Needs the GIL.
[[nodiscard]] Error to_error(const nb::python_error& raised);

/// A Python object that the library may hold, copy, use and drop on any thread.
class Shared {
 public:
  explicit Shared(nb::object object);

  /// Runs `work(object)` with the GIL, and turns a Python exception into an `Error`.
  template <class Work>
  auto with(Work&& work) const {
    const InPython gil;
    if (!gil) throw Error(ErrorCode::callback, "Python is shutting down");
    try {
      return work(nb::handle(object_.get()));
    } catch (const nb::python_error& raised) {
      throw to_error(raised);
    }
  }

 private:
  std::shared_ptr<PyObject> object_;
};

/// Sends messages to the `meshckpt` logger, and to standard error once Python is gone.
[[nodiscard]] LogRecordCallback python_log();

/// Deletes an object that has threads. They may want the GIL, and a forked child does not have them at all.
/// At exit it leaves that to `MPI_Finalize`, which a failing rank skips: ending a mesh's NCCL may wait for other ranks.
struct ThreadSafeDelete {
  pid_t owner = getpid();

  template <class T>
  void operator()(T* object) const {
    if (getpid() != owner || is_exiting()) return;
    const nb::gil_scoped_release released;
    delete object;
  }
};

template <class T>
using Owned = std::unique_ptr<T, ThreadSafeDelete>;

}  // namespace meshckpt::python
