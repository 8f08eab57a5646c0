#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "meshckpt/meshckpt.h"
#include "meshckpt/state.hpp"

namespace meshckpt::internal::c_api {

/// The caller's bytes of one rank or one feed.
class CallersBytes final : public Savable {
 public:
  CallersBytes(void* bytes, std::size_t capacity, std::size_t* length);

  [[nodiscard]] Bytes get_state() const override;
  void set_state(std::span<const std::byte> state) override;

 private:
  std::span<std::byte> room_;
  std::size_t* length_;
};

/// A state that C builds up box by box.
class CState {
 public:
  explicit CState(const Mesh& mesh) : others_(mesh) {}

  [[nodiscard]] const Mesh& mesh() const noexcept { return others_.mesh(); }

  /// These keep what they throw, for `whole`.
  void add_box(const char* name, const meshckpt_box* box);
  template <class Number>
  void add_number(const char* name, Number* number) {
    add_other(name, [&] { others_.add(name, number); });
  }
  void add_text(const char* name, char* text, std::size_t capacity);
  void add_bytes(const char* name, std::optional<std::int64_t> feed, void* bytes, std::size_t capacity,
                 std::size_t* length);

  /// Valid until the next entry is added.
  [[nodiscard]] const State& whole();
  /// Before a save, and after a restore: copies the texts from the caller's memory, and to it.
  void load_texts();
  void store_texts(const std::vector<std::string>& restored) const;

 private:
  struct BoxedTensor {
    DType dtype;
    Shape shape;
    bool frozen;
    std::vector<Piece> pieces = {};
  };
  struct Text {
    std::span<char> room;
    std::string value = {};
  };

  void add(const char* name, const std::function<void()>& work);
  void add_other(const char* name, const std::function<void()>& work);

  std::map<std::string, BoxedTensor> tensors_;
  /// All but the tensors.
  State others_;
  std::set<std::string> other_names_;
  std::map<std::string, Text> texts_;
  std::list<CallersBytes> bytes_;
  std::optional<State> whole_;
  std::exception_ptr failure_;
};

}  // namespace meshckpt::internal::c_api
