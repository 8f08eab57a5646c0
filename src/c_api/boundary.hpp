#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "meshckpt/error.hpp"
#include "meshckpt/meshckpt.h"

/// What crosses between C and C++: errors, pointers, structs and handles.
namespace meshckpt::internal::c_api {

/// The code of the exception being handled, whose message becomes this thread's last error.
[[nodiscard]] int current_status() noexcept;

template <class Work>
int status_of(Work&& work) noexcept {
  try {
    work();
    return MESHCKPT_OK;
  } catch (...) {
    return current_status();
  }
}

[[noreturn]] inline void refuse(std::string cause) {
  throw Error(ErrorCode::invalid_argument, std::move(cause));
}

template <class T>
T* not_null(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(std::string(name) + " is NULL");
  return pointer;
}

/// An array of no elements may be null.
template <class T>
std::span<T> array_of(T* first, int count, const char* name) {
  if (count < 0) refuse(std::string("the length of ") + name + " is negative");
  return count == 0 ? std::span<T>() : std::span(not_null(first, name), count);
}

/// A struct from a program of this release or a later one. One that gains a field must go on taking its old size.
template <class Struct>
Struct read_struct(const Struct* given, const std::string& name) {
  constexpr std::size_t largest = 4096;
  if (given == nullptr) return {};
  if (given->size < sizeof(Struct) || given->size > largest) refuse("set the size of the " + name + " to its sizeof");
  const std::span bytes(reinterpret_cast<const char*>(given), given->size);
  if (std::ranges::any_of(bytes.subspan(sizeof(Struct)), [](char byte) { return byte != 0; })) {
    throw Error(ErrorCode::unsupported, "a field of the " + name + " needs a later release of meshckpt");
  }
  return *given;
}

/// Never the same twice, whatever it is for.
[[nodiscard]] std::uintptr_t new_handle_number() noexcept;

/// A handle is a number and not an address, so one that was freed cannot be taken for a newer object.
template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(const char* name) : name_(name) {}

  [[nodiscard]] Handle* add(std::shared_ptr<Object> object) {
    auto* const handle = reinterpret_cast<Handle*>(new_handle_number());
    const std::scoped_lock lock(mutex_);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  [[nodiscard]] std::shared_ptr<Object> get(Handle* handle) {
    const std::scoped_lock lock(mutex_);
    return find(handle)->second;
  }

  std::shared_ptr<Object> take(Handle* handle) {
    const std::scoped_lock lock(mutex_);
    return std::move(objects_.extract(find(handle)).mapped());
  }

 private:
  auto find(Handle* handle) {
    const auto found = objects_.find(not_null(handle, name_));
    if (found == objects_.end()) refuse(std::string(name_) + " has been freed, or was never made");
    return found;
  }

  const char* name_;
  std::mutex mutex_;
  std::map<Handle*, std::shared_ptr<Object>> objects_;
};

}  // namespace meshckpt::internal::c_api
