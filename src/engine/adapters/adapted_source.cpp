#include "engine/adapters/adapted_source.hpp"

#include "base/hash.hpp"
#include "base/text.hpp"
#include "storage/read/reader_access.hpp"

namespace meshckpt {
namespace internal {
namespace {

/// Applies rules side by side: each sees the stored entries.
void apply_rules(const std::vector<Adapter>& adapters, AdaptedSource& source,
                 const std::function<Adapter(const Rule&)>& prepare) {
  Changes all;
  decltype(source.makers) takers;
  for (const Adapter& adapter : adapters) {
    const std::size_t position = source.rules.size();
    AdaptedSource::AppliedRule& applied = source.rules.emplace_back();
    applied.rule = Rule::of(adapter);
    const auto note = [&](decltype(source.makers)& rules_by_name, const std::string& name) {
      const auto [earlier, is_new] = rules_by_name.emplace(name, position);
      if (!is_new) fail_two_rules(name, source.rules[earlier->second].rule->description(), applied.rule->description());
    };

    Changes changes = applied.rule->changes(source.offers);
    for (const std::string& name : changes.taken) note(takers, name);
    for (const auto& made : changes.made) note(source.makers, made.first);
    applied.own = prepare(*applied.rule);
    if (applied.own) {
      applied.seen = source.offers;
      changes.apply_to(applied.seen);
    }
    all.taken.merge(changes.taken);
    all.made.merge(changes.made);
  }
  all.apply_to(source.offers);
}

/// Ranks go on to exchange a flag for each name that is made, so they must agree on those.
std::string adaptation_digest(const AdaptedSource& source) {
  wire::Writer writer;
  writer.put(source.makers);
  for (const auto& applied : source.rules) writer.put(applied.rule->own() != nullptr);
  return fmt::format("adapters that make {} names (digest {:016x})", source.makers.size(), checksum(writer.message()));
}

}  // namespace

AdaptedSource adapt_source(Channel& channel, const std::shared_ptr<const Inventory>& inventory,
                           const std::vector<Adapter>& adapters) {
  AdaptedSource source;
  FirstFailure failure;
  std::string digest;
  failure.attempt([&] {
    if (!adapters.empty()) source.reader = ReaderAccess::over(inventory);
    source.offers = stored_offers(*inventory);
    apply_rules(adapters, source, [&](const Rule& rule) {
      return run_callback(channel.watch(), rule.description(),
                          [&] { return prepare_own(rule.own(), source.reader.value()); });
    });
    digest = adaptation_digest(source);
  });
  channel.agree("apply the adapters", failure.error(), digest);
  return source;
}

void fail_two_rules(const std::string& name, const std::string& first, const std::string& second) {
  fail_on(name, ErrorCode::invalid_argument, "two rules are for this name, {} and {} (to apply both, chain them)",
          printable(first), printable(second));
}

}  // namespace internal

std::vector<adapters::Entry> adapters::preview(const Reader& source, const std::vector<Adapter>& adapters) {
  internal::AdaptedSource adapted{.offers = internal::stored_offers(internal::ReaderAccess::inventory_of(source))};
  internal::apply_rules(adapters, adapted, [](const internal::Rule&) { return nullptr; });
  std::vector<Entry> entries;
  for (const auto& [name, offer] : adapted.offers) {
    Entry& entry = entries.emplace_back(Entry{name, offer->is_tensor, offer->shape});
    for (const internal::Offer* stored : stored_behind(*offer)) entry.stored_names.push_back(stored->stored_name);
  }
  return entries;
}

}  // namespace meshckpt
