#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "meshckpt/mesh.hpp"
#include "meshckpt/tensor.hpp"
#include "meshckpt/value.hpp"

namespace meshckpt {

namespace internal {
struct StateEntries;

/// Not `char`, since a pointer to one is usually text, and not `long double`, which a value would hold only in part.
template <class T>
concept Number = std::is_arithmetic_v<T> && sizeof(T) <= sizeof(double) && !std::same_as<std::remove_cv_t<T>, char>;
}  // namespace internal

/// An object whose state differs from rank to rank, such as a random generator or an input iterator.
/// Its functions are called on the thread that calls `save` or `restore`. What they throw fails that call on all ranks.
class Savable {
 public:
  virtual ~Savable() = default;

  [[nodiscard]] virtual Bytes get_state() const = 0;
  virtual void set_state(std::span<const std::byte> state) = 0;

  /// Under `OnResize::read_all`, called in place of `set_state` if another number of ranks saved, with what each of
  /// them stored. The default throws.
  virtual void set_states(const std::map<int, Bytes>& state_by_rank);
};

/// The caller's variable behind a value. A const one can be saved, but not restored into.
using ValuePointer = std::variant<std::int64_t*, double*, bool*, std::string*, Value*, const std::int64_t*,
                                  const double*, const bool*, const std::string*, const Value*>;

/// Names the things that one rank saves or restores. It refers to the caller's memory and owns none of it, so that
/// memory must stay valid during each call that takes the state.
///
/// All functions are local. Ranks may add different names in different orders: the checkpoint is their union.
/// A name is any non-empty UTF-8 text, and "/" in it makes groups in the file.
///
/// A bad entry (a wrong size, a name used twice) does not throw where it is added, because the ranks that did not throw
/// would wait for those that did. The next `save` or `restore` throws it on every rank.
class State {
 public:
  explicit State(Mesh mesh);
  State(const State& other);
  State& operator=(const State& other);
  State(State&& other) noexcept;
  State& operator=(State&& other) noexcept;
  ~State();

  State& add(std::string name, const Tensor& tensor);
  /// A value that is equal on all ranks that add it.
  State& add(std::string name, ValuePointer value);
  /// The same for one `int`, `float` or other number. It restores from any integer, or any real, that it holds exactly.
  /// By reference, so that an array is not taken for its first element.
  template <internal::Number T>
  State& add(std::string name, T* const& number) {
    return add_number(std::move(name), dtype_of<T>(), Buffer(number));
  }
  /// State that is kept by rank.
  State& add_per_rank(std::string name, Savable& object);
  /// State that is kept by feed, so that it survives a change in the number of ranks. Ranks that share a feed must be
  /// at the same place in it. Add the name again with another id to adopt that feed too.
  State& add_feed(std::string name, std::int64_t feed_id, Savable& object);

  /// Throws, on this rank alone, what the next collective call would throw for a bad entry.
  void check() const;

  [[nodiscard]] const Mesh& mesh() const noexcept;
  /// Sorted, each once.
  [[nodiscard]] std::vector<std::string> names() const;

 private:
  State& add_number(std::string name, DType dtype, Buffer number);

  friend struct internal::StateEntries;
  Mesh mesh_;
  std::unique_ptr<internal::StateEntries> entries_;
};

}  // namespace meshckpt
