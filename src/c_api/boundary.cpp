#include "c_api/boundary.hpp"

#include <atomic>
#include <new>
#include <optional>

namespace meshckpt::internal::c_api {
namespace {

// Each code is one more than its `ErrorCode`, and both lists grow only at the end.
static_assert(MESHCKPT_ERROR_INTERNAL == static_cast<int>(ErrorCode::internal) + 1);

// The exception owns its message, so keeping it takes no memory.
thread_local std::exception_ptr last_exception;
thread_local const char* last_message = "";

}  // namespace

int current_status() noexcept {
  last_exception = std::current_exception();
  try {
    throw;
  } catch (const Error& error) {
    last_message = error.what();
    return static_cast<int>(error.code()) + 1;
  } catch (const std::bad_alloc&) {
    last_message = "out of memory";
    return MESHCKPT_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last_message = error.what();
  } catch (...) {
    last_message = "an exception of an unknown type";
  }
  return MESHCKPT_ERROR_INTERNAL;
}

std::uintptr_t new_handle_number() noexcept {
  // Far from the small numbers that an unset variable often holds.
  static std::atomic<std::uintptr_t> last = 0x6d630000;
  return ++last;
}

}  // namespace meshckpt::internal::c_api

const char* meshckpt_last_error() {
  return meshckpt::internal::c_api::last_message;
}

int meshckpt_version() {
  return MESHCKPT_VERSION;
}
