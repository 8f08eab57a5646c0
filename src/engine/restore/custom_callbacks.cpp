#include "engine/restore/custom_callbacks.hpp"

#include "base/text.hpp"
#include "device/copier.hpp"
#include "geometry/cast.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal {
namespace {

/// The last action for one piece of a tensor.
struct Resharding {
  std::shared_ptr<const ReshardCallback> callback;
  Slice slice;
  View target;
  bool may_cast = false;
  std::vector<Array> values = {};

  void run(MeshContext& mesh) {
    try {
      Array result = callback->reshard(std::move(values), slice);
      check(result);
      const Phase timed(mesh.channel().watch(), "copy what a callback made");
      Copier copier(mesh);
      copier.copy(view_of(result), target);
      copier.finish();
    } catch (...) {
      throw with_tensors_unspecified(current_error(ErrorCode::callback));
    }
  }

  void check(const Array& result) const {
    const bool dtype_fits = result.dtype() == target.dtype || (may_cast && can_cast(result.dtype(), target.dtype));
    if (dtype_fits && result.shape() == target.shape) return;
    fail(ErrorCode::mismatch, "its callback returned {}{} for the slice \"{}\", which is {}{}",
         to_string(result.dtype()), format_shape(result.shape()), to_string(slice), to_string(target.dtype),
         format_shape(target.shape));
  }
};

}  // namespace

CustomCallbacks::CustomCallbacks(Context context) : context_(std::move(context)) {
  const auto& rules = context_.source.rules;
  Channel& channel = context_.mesh.channel();
  channel.together("ask the adapters", [&] {
    for (const auto& entry : context_.state.tensors) {
      read_.insert(entry.first);  // asked already, so not again
      for (std::size_t rule = 0; rule < rules.size(); ++rule) ask(rule, entry.first);
    }
  });
  const auto claimed =
      channel.merge_all("share the claims", read_, [](auto& lower, auto higher) { lower.merge(higher); });
  channel.together("ask the adapters again", [&] { ask_about_unclaimed(claimed); });
}

void CustomCallbacks::ask_about_unclaimed(const std::set<std::string>& claimed) {
  const AdaptedSource& source = context_.source;
  for (std::size_t rule = 0; rule < source.rules.size(); ++rule) {
    for (const auto& [name, offer] : source.rules[rule].seen) {
      if (offer->is_tensor && !claimed.contains(name) && source.offers.contains(name)) ask(rule, name);
    }
  }
}

void CustomCallbacks::ask(std::size_t rule, const std::string& key) {
  const Adapter& adapter = context_.source.rules[rule].own;
  if (!adapter) return;
  auto [entry, callback] =
      run_callback(context_.mesh.channel().watch(), key, [&] { return adapter->maybe_reshard(key); });
  if (!callback || !context_.state.tensors.contains(entry)) return;
  context_.claims.claim_custom(rule);
  if (!context_.passes_filter(entry)) return;

  const Assignment assignment{rule, key, std::move(callback)};
  const auto maker = context_.source.makers.find(entry);
  if (maker != context_.source.makers.end() && maker->second != rule) {
    fail_two_rules(entry, context_.source.rules[maker->second].rule->description(), describe(assignment));
  }
  const auto earlier = assigned_.find(entry);
  if (earlier == assigned_.end()) return assign(entry, assignment);
  if (earlier->second.rule != rule || !context_.source.offers.contains(key)) {
    fail_two_rules(entry, describe(earlier->second), describe(assignment));
  }
  rivals_.emplace_back(entry, assignment);
}

void CustomCallbacks::assign(const std::string& entry, const Assignment& assignment) {
  const TensorEntry& tensor = context_.state.tensors.find(entry)->second;
  require_writable(entry, tensor);
  assigned_.emplace(entry, assignment);
  // As the caller's code throughout, so that a bad input is reported under the entry's name.
  run_callback(context_.mesh.channel().watch(), entry, [&] {
    for (const HeldPiece& piece : tensor.pieces) {
      plan_piece(entry, assignment, {tensor.shape, piece.region.box()}, piece.view);
    }
  });
  // No rank calls the callback of an empty tensor, so nothing else would claim its key.
  const Offers& seen = context_.source.rules[assignment.rule].seen;
  const auto offer = seen.find(assignment.key);
  if (element_count(tensor.shape) == 0 && offer != seen.end()) context_.claims.claim(assignment.key, *offer->second);
  context_.work.report.adapted.push_back(entry);
}

void CustomCallbacks::plan_piece(const std::string& entry, const Assignment& assignment, const Slice& slice,
                                 const View& target) {
  const auto last = std::make_shared<Resharding>(
      Resharding{assignment.callback, slice, target, allows_casts(context_.options.validation)});
  for (const RestoreInput& input : assignment.callback->update_restore_inputs(assignment.key, slice)) {
    const auto [offer, box] = find_input(context_.source.rules[assignment.rule].seen, input);
    Array& value = last->values.emplace_back(dtype_in_memory(*offer, context_.source.reader.value()), box.shape);
    if (!box.empty()) request_offer(*offer, Region::of(box), view_of(value), context_.work);
    context_.claims.claim(input.key, *offer);
    read_.insert(input.key);
  }
  context_.work.final_actions.push_back({entry, [last, &mesh = context_.mesh] { last->run(mesh); }});
}

void CustomCallbacks::check_rivals() const {
  for (const auto& [entry, rival] : rivals_) {
    if (!context_.claims.has(rival.key)) fail_two_rules(entry, describe(assigned_.at(entry)), describe(rival));
  }
}

std::string CustomCallbacks::describe(const Assignment& assignment) const {
  return fmt::format("the callback of adapter {} for {}", assignment.rule + 1, assignment.key);
}

}  // namespace meshckpt::internal
