#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "engine/adapters/rule.hpp"
#include "engine/adapters/stacking_text.hpp"
#include "geometry/shape.hpp"
#include "meshckpt/adapters.hpp"

namespace meshckpt::internal {
namespace {

/// How the name of one kind of slot follows from that of its variable, and back.
class SlotNaming {
 public:
  SlotNaming(std::string_view variables, std::string_view slots) : variables_(variables), slots_(slots) {
    variables_.check_replacement(slots);
    slots_.check_replacement(variables);
  }

  [[nodiscard]] std::optional<std::string> variable_of(std::string_view slot) const {
    return slots_.rename(slot, variables_.text());
  }
  [[nodiscard]] std::optional<std::string> find_slot_of(std::string_view variable) const {
    return variables_.rename(variable, slots_.text());
  }
  [[nodiscard]] std::string slot_of(std::string_view variable) const {
    auto slot = find_slot_of(variable);
    if (!slot) {
      fail(ErrorCode::invalid_argument, "the slots of {} have no name, since it does not match \"{}\"",
           printable(variable), variables_.text());
    }
    return std::move(*slot);
  }

 private:
  Pattern variables_;
  Pattern slots_;
};

struct SlotPatterns {
  std::string variables;
  std::vector<std::string> slots;

  [[nodiscard]] std::vector<SlotNaming> parse() const {
    std::vector<SlotNaming> namings;
    for (const std::string& slot : slots) namings.emplace_back(variables, slot);
    return namings;
  }
};

/// The offers that are not slots. Each is a fresh object, so that its address tells its name even if weights are tied.
struct Variables {
  Offers offers;
  std::map<const Offer*, std::string> names;

  Variables(const Offers& all, const std::vector<SlotNaming>& namings) {
    for (const auto& entry : all) {
      if (std::ranges::any_of(namings, [&](const auto& n) { return n.variable_of(entry.first).has_value(); })) continue;
      const auto fresh = std::make_shared<const Offer>(*entry.second);
      offers[entry.first] = fresh;
      names[fresh.get()] = entry.first;
    }
  }

  void list_behind(const Offer& made, std::vector<std::string>& found) const {
    if (const auto name = names.find(&made); name != names.end()) return found.push_back(name->second);
    for (const OfferPtr& input : made.inputs) list_behind(*input, found);
  }
};

/// Repeats for one kind of slot what a rule did to the variables.
class SlotFollower {
 public:
  SlotFollower(const Offers& all, const Variables& variables, const SlotNaming& naming)
      : all_(all), variables_(variables), naming_(naming) {}

  void follow(const Changes& of_variables, Changes& changes) const {
    for (const std::string& name : of_variables.taken) {
      if (stored_slot(name)) changes.taken.insert(naming_.slot_of(name));
    }
    for (const auto& [name, offer] : of_variables.made) {
      if (OfferPtr slot = made_slot(*offer)) changes.make(naming_.slot_of(name), std::move(slot));
    }
  }

 private:
  [[nodiscard]] OfferPtr stored_slot(const std::string& variable) const {
    const auto name = naming_.find_slot_of(variable);
    const auto found = name ? all_.find(*name) : all_.end();
    return found == all_.end() ? nullptr : found->second;
  }

  /// Null if the variables behind `made` have no such slot.
  [[nodiscard]] OfferPtr made_slot(const Offer& made) const {
    std::vector<std::string> behind;
    variables_.list_behind(made, behind);
    const auto first =
        std::ranges::find_if(behind, [&](const std::string& name) { return stored_slot(name) != nullptr; });
    if (first == behind.end()) return nullptr;
    OfferPtr slot = stored_slot(*first);
    const bool is_only_renamed = variables_.names.contains(&made);
    const bool is_count = !slot->is_tensor || (slot->shape.empty() && !variables_.offers.at(*first)->shape.empty());
    return is_only_renamed || is_count ? slot : rebuilt(made);
  }

  [[nodiscard]] OfferPtr rebuilt(const Offer& made) const {
    if (const auto variable = variables_.names.find(&made); variable != variables_.names.end()) {
      const std::string name = naming_.slot_of(variable->second);
      const OfferPtr& slot = tensor_named(all_, name);
      if (known_shape(name, *slot) != made.shape) {
        fail(ErrorCode::mismatch, "the slot {} is {}, but its variable is {}", printable(name),
             format_shape(slot->shape), format_shape(made.shape));
      }
      if (!slot->stacking.empty() &&
          (made.stacking.empty() || !are_stacked_alike(name, slot->stacking, made.stacking, made.shape))) {
        fail(ErrorCode::mismatch, "the slot {} is stacked another way than its variable", printable(name));
      }
      return slot;
    }
    auto copy = std::make_shared<Offer>(made);
    copy->slot_stacking = std::exchange(copy->stacking, {});  // it names the tables of the variable
    for (OfferPtr& input : copy->inputs) input = rebuilt(*input);
    return copy;
  }

  const Offers& all_;
  const Variables& variables_;
  const SlotNaming& naming_;
};

Changes with_slots_following(const Offers& offers, const Rule& rule, const SlotPatterns& patterns) {
  const std::vector<SlotNaming> namings = patterns.parse();
  const Variables variables(offers, namings);
  const Changes of_variables = rule.changes(variables.offers);
  Changes changes = of_variables;
  for (const SlotNaming& naming : namings) SlotFollower(offers, variables, naming).follow(of_variables, changes);
  return changes;
}

/// A variable's callback, with the names of one of its slots.
class SlotCallback final : public ReshardCallback {
 public:
  SlotCallback(std::shared_ptr<const ReshardCallback> callback, std::string variable, SlotNaming naming)
      : callback_(std::move(callback)), variable_(std::move(variable)), naming_(std::move(naming)) {}

  [[nodiscard]] std::optional<std::string> object_name() const override {
    return naming_.slot_of(callback_->object_name().value_or(variable_));
  }

  [[nodiscard]] std::vector<RestoreInput> update_restore_inputs(const std::string& /*key*/,
                                                                const Slice& slice) const override {
    std::vector<RestoreInput> inputs = callback_->update_restore_inputs(variable_, slice);
    for (RestoreInput& input : inputs) input.key = naming_.slot_of(input.key);
    return inputs;
  }

  [[nodiscard]] Array reshard(std::vector<Array> values, const Slice& slice) const override {
    return callback_->reshard(std::move(values), slice);
  }

 private:
  std::shared_ptr<const ReshardCallback> callback_;
  std::string variable_;
  SlotNaming naming_;
};

/// Extends an adapter of the caller's own to slots.
class SlotAdapter final : public CheckpointAdapter {
 public:
  SlotAdapter(Adapter adapter, SlotPatterns patterns) : adapter_(std::move(adapter)), patterns_(std::move(patterns)) {}

  [[nodiscard]] bool is_applicable(const Reader& checkpoint) const override {
    return adapter_->is_applicable(checkpoint);
  }

  [[nodiscard]] Adapter create_from_checkpoint(const Reader& checkpoint) const override {
    Adapter created = adapter_->create_from_checkpoint(checkpoint);
    return created ? std::make_shared<SlotAdapter>(std::move(created), patterns_) : nullptr;
  }

  [[nodiscard]] std::shared_ptr<const ReshardCallback> get_reshard_callback(const std::string& name) const override {
    for (const SlotNaming& naming : patterns_.parse()) {
      if (const auto variable = naming.variable_of(name)) {
        auto callback = adapter_->get_reshard_callback(*variable);
        return callback ? std::make_shared<SlotCallback>(std::move(callback), *variable, naming) : nullptr;
      }
    }
    return adapter_->get_reshard_callback(name);
  }

 private:
  Adapter adapter_;
  SlotPatterns patterns_;
};

}  // namespace
}  // namespace meshckpt::internal

namespace meshckpt::adapters {

// NOLINTNEXTLINE(performance-unnecessary-value-param): all of these functions take their arguments by value
Adapter with_slots(Adapter adapter, std::string variables, std::vector<std::string> slots) {
  const auto rule = internal::Rule::of(adapter);
  const internal::SlotPatterns patterns{std::move(variables), std::move(slots)};
  return std::make_shared<internal::Rule>(
      fmt::format("with_slots({}, ...)", rule->description()),
      [=](const internal::Offers& offers) { return internal::with_slots_following(offers, *rule, patterns); },
      rule->own() ? std::make_shared<internal::SlotAdapter>(rule->own(), patterns) : nullptr);
}

}  // namespace meshckpt::adapters
