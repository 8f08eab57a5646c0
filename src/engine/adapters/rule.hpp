#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/pattern.hpp"
#include "engine/adapters/offer.hpp"
#include "meshckpt/checkpoint_adapter.hpp"

namespace meshckpt::internal {

/// What a rule does to a set of offers.
struct Changes {
  /// Names that are gone, unless they are made anew.
  std::set<std::string, std::less<>> taken;
  Offers made;

  /// Throws if `name` has been made already.
  void make(const std::string& name, OfferPtr offer);
  /// Throws if a name that is made is there already, and not taken.
  void apply_to(Offers& offers) const;
};

/// Any adapter, as a restore sees it: changes to the offers, which cost no memory, then perhaps an adapter of the
/// caller's own, which reads from the result.
class Rule final : public CheckpointAdapter {
 public:
  using Work = std::function<Changes(const Offers&)>;

  Rule(std::string description, Work work, Adapter own = nullptr);

  /// `adapter` itself if it is ready-made. A null adapter gives a rule that throws.
  [[nodiscard]] static std::shared_ptr<const Rule> of(const Adapter& adapter);

  /// Much as the caller wrote it: `rename("a", "b")`.
  [[nodiscard]] const std::string& description() const noexcept { return description_; }
  /// What it throws has the innermost rule's description as its subject.
  [[nodiscard]] Changes changes(const Offers& offers) const;
  /// May be null.
  [[nodiscard]] const Adapter& own() const noexcept { return own_; }

  [[nodiscard]] Adapter create_from_checkpoint(const Reader& checkpoint) const override;
  [[nodiscard]] std::shared_ptr<const ReshardCallback> get_reshard_callback(const std::string& name) const override;

 private:
  std::string description_;
  Work work_;
  Adapter own_;
};

/// The rule that calls `work(offers, arguments...)`.
template <class Work, class... Arguments>
[[nodiscard]] Adapter make_rule(std::string description, Work* work, Arguments... arguments) {
  return std::make_shared<Rule>(std::move(description), [work, ... kept = std::move(arguments)](const Offers& offers) {
    return work(offers, kept...);
  });
}

/// Runs the caller's code: the adapter to ask about `checkpoint`, or null if `own` is null or does not apply.
[[nodiscard]] Adapter prepare_own(const Adapter& own, const Reader& checkpoint);

/// The offer that a callback's input names, and the box of it. Throws `mismatch` unless both are there.
[[nodiscard]] std::pair<OfferPtr, Box> find_input(const Offers& offers, const RestoreInput& input);

/// Throws `unsupported` if this release does not know it.
[[nodiscard]] DType known_dtype(const TensorInfo& stored);
/// The dtype in which a callback gets `offer`: the one that the tensors behind it had in memory. Throws if they differ.
[[nodiscard]] DType dtype_in_memory(const Offer& offer, const Reader& source);

[[nodiscard]] inline View view_of(Array& array) {
  return View::dense(array.bytes().data(), array.dtype(), array.shape());
}

struct Match {
  std::string name;
  OfferPtr offer;
  Pattern::Captures captures;
};

/// Both throw `mismatch` if there are none.
[[nodiscard]] std::vector<Match> matching_entries(const Offers& offers, std::string_view pattern);
[[nodiscard]] std::vector<Match> matching_tensors(const Offers& offers, std::string_view pattern);

/// Throws `mismatch` unless there is a tensor of this name.
[[nodiscard]] const OfferPtr& tensor_named(const Offers& offers, const std::string& name);

/// Throws for an offer whose shape only the state will tell.
[[nodiscard]] const Shape& known_shape(const std::string& name, const Offer& offer);

/// `dimension` as a position among `dimensions`, where a negative one counts from the last. Throws if there is none.
[[nodiscard]] std::size_t dimension_position(const std::string& name, int dimension, std::size_t dimensions);

}  // namespace meshckpt::internal
