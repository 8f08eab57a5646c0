#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "meshckpt/checkpoint_adapter.hpp"
#include "meshckpt/table_stacking.hpp"

/// Ready-made adapters. Each replaces some stored entries by others, and a restore reads those straight into the
/// caller's memory. Adapters side by side in `RestoreOptions::adapters` all see the checkpoint, and no two may make the
/// same name; those in a `chain` each see the result of the one before.
///
/// A pattern matches whole names: `*` is any text, `?` one character, `#` a number, `[a-c]` and `{x,y}` a choice, and a
/// backslash escapes. In the names made from it, `*`, `?` and `#` stand for what the next such wildcard matched, and
/// `{2}` for what the second wildcard matched. A negative dimension counts from the last.
///
/// Making one never throws: a bad rule fails the restore on every rank, before any of the state changes.
namespace meshckpt::adapters {

/// Renames entries of any kind, values and `Savable`s too.
[[nodiscard]] Adapter rename(std::string pattern, std::string to);

/// As `rename`, but the old names stay too: for tied weights.
[[nodiscard]] Adapter copy(std::string pattern, std::string to);

/// Leaves stored entries of any kind out, so that `Validation::exact` does not miss them in the state.
[[nodiscard]] Adapter drop(std::string pattern);

/// What becomes of the elements that `resize` adds.
enum class Padding {
  zeros,
  keep,  ///< They keep the values that the state has, such as freshly initialised embeddings.
};

/// Pads or crops each dimension, at its end, to the shape in the state. So in a `chain`, no later step may need the
/// shape.
[[nodiscard]] Adapter resize(std::string pattern, Padding padding = Padding::zeros);
/// Pads or crops one dimension, at its end, to `size`.
[[nodiscard]] Adapter resize(std::string pattern, int dimension, std::int64_t size, Padding padding = Padding::zeros);

/// Joins tensors along `dimension`. The first of `parts` is a pattern; the other names are made from it.
[[nodiscard]] Adapter concatenate(std::vector<std::string> parts, std::string to, int dimension);

/// Cuts tensors along `dimension` into `parts`, of `sizes` or else equal.
[[nodiscard]] Adapter split(std::string pattern, std::vector<std::string> parts, int dimension,
                            std::vector<std::int64_t> sizes = {});

/// Stacks tensors along a new `dimension`. The last `#` of `pattern` is the index, which runs from 0 without gaps.
[[nodiscard]] Adapter stack(std::string pattern, std::string to, int dimension = 0);

/// Makes a tensor of each index along `dimension`. `to` has one more `#` than `pattern`, and the last is the index.
[[nodiscard]] Adapter unstack(std::string pattern, std::string to, int dimension = 0);

/// Dimension i of the result is dimension `order[i]` of the stored tensor. No order reverses them.
[[nodiscard]] Adapter transpose(std::string pattern, std::vector<int> order = {});

/// Takes every stored stack of embedding tables apart, by the stacking stored with it, and builds `stacks`, by name,
/// from those tables and from plain ones. Tables in none of `stacks` come out plain. Padding is zero, and stored
/// padding is dropped.
[[nodiscard]] Adapter restack_tables(std::map<std::string, TableStacking> stacks = {});

/// Applies `steps` in order. An adapter of the caller's own can only be the last; its keys are then the names that the
/// steps before it made.
[[nodiscard]] Adapter chain(std::vector<Adapter> steps);

/// Applies any adapter to variables and does the same to their optimizer slots. `variables` and each of `slots` are
/// patterns with the same `*` and `#`, such as "model.*" and "optimizer.*.exp_avg". A variable may lack a slot. A slot
/// that is a scalar or a value, such as a step count, takes the new name and is otherwise unchanged.
[[nodiscard]] Adapter with_slots(Adapter adapter, std::string variables, std::vector<std::string> slots);

/// An entry that a restore can ask for.
struct Entry {
  std::string name = {};
  bool is_tensor = true;
  /// Of a tensor. If it is resized to the shape in the state, the shape before that.
  Shape shape = {};
  /// The stored entries that it is made of.
  std::vector<std::string> stored_names = {};
};

/// Local. The entries of `source` as a restore sees them through `adapters`, sorted by name: to try rules out, or to
/// build a state that fits. It reads no tensor, and asks no adapter of the caller's own. Throws for a bad rule.
[[nodiscard]] std::vector<Entry> preview(const Reader& source, const std::vector<Adapter>& adapters);

}  // namespace meshckpt::adapters
