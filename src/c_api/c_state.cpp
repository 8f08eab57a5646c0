#include "c_api/c_state.hpp"

#include <algorithm>

#include "c_api/boundary.hpp"
#include "geometry/strides.hpp"

namespace meshckpt::internal::c_api {
namespace {

Shape numbers_of(const std::int64_t* first, int ndim, const char* name) {
  const auto numbers = array_of(first, ndim, name);
  return {numbers.begin(), numbers.end()};
}

}  // namespace

CallersBytes::CallersBytes(void* bytes, std::size_t capacity, std::size_t* length)
    : room_(static_cast<std::byte*>(capacity == 0 ? bytes : not_null(bytes, "bytes")), capacity), length_(length) {}

Bytes CallersBytes::get_state() const {
  const std::size_t length = length_ != nullptr ? *length_ : room_.size();
  if (length > room_.size()) {
    refuse("its length is " + std::to_string(length) + ", but its capacity " + std::to_string(room_.size()));
  }
  return {room_.data(), room_.data() + length};
}

void CallersBytes::set_state(std::span<const std::byte> state) {
  if (length_ != nullptr ? state.size() > room_.size() : state.size() != room_.size()) {
    throw Error(ErrorCode::mismatch,
                "stored " + std::to_string(state.size()) + " bytes, state has " + std::to_string(room_.size()));
  }
  std::ranges::copy(state, room_.begin());
  if (length_ != nullptr) *length_ = state.size();
}

void CState::add(const char* name, const std::function<void()>& work) {
  if (failure_) std::rethrow_exception(failure_);
  whole_.reset();
  try {
    not_null(name, "an entry's name");
    work();
  } catch (const Error& error) {
    const std::string subject = error.subject().empty() && name != nullptr ? name : error.subject();
    failure_ = std::make_exception_ptr(Error(error.code(), error.cause(), subject));
  } catch (...) {
    failure_ = std::current_exception();
  }
  if (failure_) std::rethrow_exception(failure_);
}

void CState::add_other(const char* name, const std::function<void()>& work) {
  add(name, [&] {
    if (tensors_.contains(name)) refuse("the name is added twice");
    other_names_.insert(name);
    work();
    others_.check();
  });
}

void CState::add_box(const char* name, const meshckpt_box* box) {
  add(name, [&] {
    if (other_names_.contains(name)) refuse("the name is added twice");
    const meshckpt_box given = read_struct(not_null(box, "box"), "box");
    const std::optional<DType> dtype = parse_dtype(not_null(given.dtype, "dtype"));
    if (!dtype) refuse(std::string("there is no dtype '") + given.dtype + "'; the names are as in float64 and int32");
    if (given.ndim == 0 && given.shape != nullptr) refuse("ndim is 0: set it, or for a scalar leave shape NULL");
    const Shape shape = numbers_of(given.shape, given.ndim, "shape");
    const Piece piece{{numbers_of(given.start, given.ndim, "start"), numbers_of(given.count, given.ndim, "count")},
                      {given.data, std::nullopt, given.on_device != 0 ? Memory::device : Memory::host},
                      numbers_of(given.strides, given.strides != nullptr ? given.ndim : 0, "strides")};
    State(mesh()).add(name, Tensor::pieces(*dtype, shape, {piece})).check();
    // A save would take a wrong pitch, and only the restart would show it.
    const bool is_empty = std::ranges::count(piece.box.shape, 0) > 0;
    if (given.strides != nullptr && !is_empty && !has_distinct_addresses(piece.box.shape, piece.strides, 1)) {
      refuse("its strides make elements overlap");
    }
    BoxedTensor& tensor = tensors_.try_emplace(name, BoxedTensor{*dtype, shape, given.frozen != 0}).first->second;
    if (tensor.dtype != dtype || tensor.shape != shape || tensor.frozen != (given.frozen != 0)) {
      refuse("its boxes differ in dtype, shape or frozen");
    }
    tensor.pieces.push_back(piece);
  });
}

void CState::add_text(const char* name, char* text, std::size_t capacity) {
  add_other(name, [&] {
    if (capacity == 0) refuse("a text needs a capacity of at least 1");
    others_.add(name, &texts_.try_emplace(name, Text{{not_null(text, "text"), capacity}}).first->second.value);
  });
}

void CState::add_bytes(const char* name, std::optional<std::int64_t> feed, void* bytes, std::size_t capacity,
                       std::size_t* length) {
  add_other(name, [&] {
    CallersBytes& object = bytes_.emplace_back(bytes, capacity, length);
    feed ? others_.add_feed(name, *feed, object) : others_.add_per_rank(name, object);
  });
}

const State& CState::whole() {
  if (failure_) std::rethrow_exception(failure_);
  if (whole_) return *whole_;
  State state = others_;
  for (const auto& [name, boxed] : tensors_) {
    const Tensor tensor = Tensor::pieces(boxed.dtype, boxed.shape, boxed.pieces);
    state.add(name, boxed.frozen ? tensor.frozen() : tensor);
  }
  return whole_.emplace(std::move(state));
}

void CState::load_texts() {
  for (auto& [name, text] : texts_) {
    const auto end = std::ranges::find(text.room, '\0');
    if (end == text.room.end()) throw Error(ErrorCode::invalid_argument, "no zero ends it within its capacity", name);
    text.value.assign(text.room.begin(), end);
  }
}

void CState::store_texts(const std::vector<std::string>& restored) const {
  for (const auto& [name, text] : texts_) {
    if (!std::ranges::binary_search(restored, name)) continue;
    if (text.value.find('\0') != std::string::npos) throw Error(ErrorCode::mismatch, "stored a text with a zero", name);
    if (text.value.size() >= text.room.size()) {
      throw Error(ErrorCode::mismatch,
                  "stored a text that needs a capacity of " + std::to_string(text.value.size() + 1) + ", state has " +
                      std::to_string(text.room.size()),
                  name);
    }
    *std::ranges::copy(text.value, text.room.begin()).out = '\0';
  }
}

}  // namespace meshckpt::internal::c_api
