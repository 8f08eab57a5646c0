#include "engine/restore/restore_match.hpp"

#include <algorithm>
#include <set>

#include "base/pattern.hpp"
#include "base/text.hpp"
#include "engine/restore/blob_fetcher.hpp"
#include "engine/restore/claims.hpp"
#include "engine/restore/custom_callbacks.hpp"
#include "engine/restore/differences.hpp"

namespace meshckpt::internal {
namespace {

class Matcher {
 public:
  Matcher(MeshContext& mesh, const Listing& listing, const AdaptedSource& source, const RestoreOptions& options)
      : mesh_(mesh),
        channel_(mesh.channel()),
        inventory_(*listing.inventory),
        source_(source),
        options_(options),
        blobs_(listing),
        claims_(inventory_, source) {
    work_.requests.resize(inventory_.tensors.size());
  }

  RestoreWork match(const StateEntries& state) && {
    if (source_.has_custom_rules()) {
      const auto filter = [this](const std::string& name) { return passes_filter(name); };
      callbacks_.emplace(CustomCallbacks::Context{mesh_, source_, state, options_, filter, claims_, work_});
    }
    channel_.together("match the state", [&] { match_entries(state); });
    claims_.share(channel_);
    blobs_.fetch(channel_);
    channel_.together("match the values", [&] {
      if (callbacks_) callbacks_->check_rivals();
      for (const Fitting& fit : fittings_) fit();
      fit_values();
      note_unclaimed();
      note_idle_rules();
    });
    const auto differences = channel_.merge_all("compare the state", std::move(differences_),
                                                [](Differences& lower, Differences higher) { lower.merge(higher); });
    if (!differences.empty()) throw Error(ErrorCode::mismatch, list_differences(differences, unclaimed_));

    RestoreReport& report = work_.report;
    std::set<std::string> ignored = claims_.ignored();
    for (const StoredBlob& entry : inventory_.blobs) {
      if (blobs_.unclaimed(entry)) ignored.insert(entry.name);
    }
    report.ignored.assign(ignored.begin(), ignored.end());
    for (auto* names : {&report.restored, &report.adapted, &report.kept}) {
      if (!std::ranges::is_sorted(*names)) std::ranges::sort(*names);
    }
    return std::move(work_);
  }

 private:
  /// What is left to do for a `Savable` once the blobs are fetched.
  using Fitting = std::function<void()>;
  using KeyedObjects = std::vector<std::pair<std::int64_t, Savable*>>;

  void match_entries(const StateEntries& state) {
    may_be_missing_ = parse_patterns(options_.may_be_missing);
    for (const auto& [name, tensor] : state.tensors) {
      if (callbacks_ && callbacks_->fills(name)) continue;
      if (const OfferPtr offer = claim_offer(name, "a tensor")) match_tensor(name, offer, tensor);
    }
    for (const auto& [name, variable] : state.values) {
      if (const OfferPtr offer = claim_offer(name, "a value")) match_value(name, entry_of(*offer), variable);
    }
    for (const auto& [name, object] : state.per_rank) {
      if (const OfferPtr offer = claim_offer(name, "per-rank state")) match_per_rank(name, entry_of(*offer), *object);
    }
    for (const auto& [name, feeds] : state.feeds) {
      const OfferPtr offer = claim_offer(name, "a feed");
      if (!offer) continue;
      KeyedObjects objects;
      for (const auto& [id, object] : feeds) objects.emplace_back(id, &*object);
      match_keyed(name, entry_of(*offer), std::move(objects));
    }
  }

  bool passes_filter(const std::string& name) {
    return !options_.filter || run_callback(channel_.watch(), name, [&] { return options_.filter(name); });
  }

  [[nodiscard]] const StoredBlob& entry_of(const Offer& offer) const {
    return inventory_.find_blobs(offer.stored_name).front();
  }

  [[nodiscard]] std::string_view kind_of(const Offer& offer) const {
    if (offer.is_tensor) return "a tensor";
    const BlobKind kind = entry_of(offer).kind;
    if (kind == BlobKind::value) return "a value";
    return kind == BlobKind::per_rank ? "per-rank state" : "a feed";
  }

  /// Names come in order, so most are found without a search.
  Offers::const_iterator find_offer(const std::string& name) {
    const auto end = source_.offers.end();
    const auto found = next_offer_ != end && next_offer_->first == name ? next_offer_ : source_.offers.find(name);
    if (found != end) next_offer_ = std::next(found);
    return found;
  }

  /// Null if the entry keeps its value, or differs.
  OfferPtr claim_offer(const std::string& name, std::string_view kind) {
    const auto found = find_offer(name);
    if (!passes_filter(name)) {
      work_.report.kept.push_back(name);
    } else if (found == source_.offers.end()) {
      note_missing(name);
    } else if (kind_of(*found->second) != kind) {
      differences_[name] = fmt::format("stored {}, state has {}", kind_of(*found->second), kind);
    } else {
      claims_.claim(name, *found->second);
      return found->second;
    }
    return nullptr;
  }

  void note_missing(const std::string& name) {
    if (std::ranges::binary_search(inventory_.skipped, name)) {
      differences_[name] = "stored, but not a tensor within the file";
    } else if (matches_any(may_be_missing_, name)) {
      work_.report.kept.push_back(name);
    } else {
      const bool is_stored = inventory_.find_tensor(name) || !inventory_.find_blobs(name).empty();
      differences_[name] = is_stored ? "stored, but an adapter takes it away" : "";
    }
  }

  void note_filled(const std::string& name) {
    (source_.makers.contains(name) ? work_.report.adapted : work_.report.restored).push_back(name);
  }

  void note_filled_if(bool filled, const std::string& name) {
    if (filled) return note_filled(name);
    work_.report.kept.push_back(name);
  }

  void match_tensor(const std::string& name, const OfferPtr& offered, const TensorEntry& tensor) {
    require_writable(name, tensor);
    const OfferPtr offer = with_shape(offered, tensor.shape);
    if (const auto misfit = tensor_misfit(inventory_, *offer, tensor, allows_casts(options_.validation))) {
      differences_[name] = *misfit;
      return;
    }
    for (const HeldPiece& piece : tensor.pieces) request_offer(*offer, piece.region, piece.view, work_);
    note_filled(name);
  }

  void match_value(const std::string& name, const StoredBlob& blob, const Variable& variable) {
    if (!is_writable(variable)) fail_on(name, ErrorCode::invalid_argument, "its variable is const");
    blobs_.want_all(blob);
    variables_.emplace_back(name, &blob, variable);
  }

  void match_per_rank(const std::string& name, const StoredBlob& entry, Savable& object) {
    if (inventory_.metadata.ranks == channel_.size()) return match_keyed(name, entry, {{channel_.rank(), &object}});
    blobs_.pass_over(entry);
    if (options_.per_rank == OnResize::fail) {
      differences_[name] =
          fmt::format("per-rank state of {} ranks, but there are {} now  (set per_rank to skip or read_all)",
                      inventory_.metadata.ranks, channel_.size());
    } else if (options_.per_rank == OnResize::skip) {
      work_.report.kept.push_back(name);
    } else {
      blobs_.want_all(entry);
      fittings_.emplace_back([this, &name, &entry, &object] {
        std::map<int, Bytes> states;
        for (const auto& [rank, bytes] : blobs_.all_of(entry)) states[static_cast<int>(rank)] = bytes;
        work_.final_actions.push_back({name, [&object, states = std::move(states)] { object.set_states(states); }});
      });
      note_filled(name);
    }
  }

  static std::string_view key_word(const StoredBlob& blob) { return blob.kind == BlobKind::feed ? "feed" : "rank"; }

  void match_keyed(const std::string& name, const StoredBlob& entry, KeyedObjects objects) {
    for (const auto& [key, object] : objects) blobs_.want(entry, key);
    fittings_.emplace_back([this, &name, &entry, objects = std::move(objects)] {
      bool any_stored = false;
      for (const auto& [key, object] : objects) any_stored |= fit_keyed(name, entry, key, *object);
      note_filled_if(any_stored, name);
    });
  }

  /// False if nothing is stored for `key`, as for a feed that a grown job has added.
  bool fit_keyed(const std::string& name, const StoredBlob& entry, std::int64_t key, Savable& object) {
    std::optional<Bytes> stored = blobs_.read(entry, key);
    if (stored) {
      work_.final_actions.push_back({name, [&object, bytes = std::move(*stored)] { object.set_state(bytes); }});
    } else if (!matches_any(may_be_missing_, name)) {
      differences_[name] = fmt::format("nothing is stored for {} {}  (to start it afresh, list it in may_be_missing)",
                                       key_word(entry), key);
    }
    return stored.has_value();
  }

  void fit_values() {
    for (const auto& [name, entry, variable] : variables_) {
      const Value value = Value::decode(blobs_.all_of(*entry).at(entry->key));
      if (const auto misfit = value_misfit(variable, value)) differences_[name] = *misfit;
      work_.final_actions.push_back({name, [variable = variable, value] { store_value(variable, value); }});
      note_filled(name);
    }
  }

  /// What no rank uses of an offer, or nothing.
  [[nodiscard]] std::optional<std::string> leftover(const std::string& name, const Offer& offer) const {
    if (source_.makers.contains(name)) {
      if (!claims_.has(name)) return "made by an adapter, but not in the state";
    } else if (offer.is_tensor && !claims_.has_stored(offer.stored_tensor)) {
      return "stored, but not in the state";
    }
    if (offer.is_tensor) return std::nullopt;
    const StoredBlob& entry = entry_of(offer);
    const std::optional<std::int64_t> key = blobs_.unclaimed(entry);
    if (!key) return std::nullopt;
    if (entry.kind == BlobKind::value) return "stored, but not in the state";
    return fmt::format("stored for {} {}, which no rank claims", key_word(entry), *key);
  }

  [[nodiscard]] bool is_optional(const Offer& offer) const {
    return offer.is_tensor && std::ranges::any_of(stored_behind(offer), [&](const Offer* stored) {
             return inventory_.tensors[stored->stored_tensor].is_optional;
           });
  }

  void note_unclaimed() {
    const bool is_exact =
        options_.validation == Validation::exact || options_.validation == Validation::exact_up_to_dtype;
    for (const auto& [name, offer] : source_.offers) {
      const auto text = leftover(name, *offer);
      if (!text) continue;
      unclaimed_.push_back(name);
      if (is_exact && !is_optional(*offer) && passes_filter(name)) differences_.try_emplace(name, *text);
    }
  }

  /// Whatever the validation: a rule without effect is most likely misspelt, and its tensors would load unadapted.
  void note_idle_rules() {
    std::map<std::size_t, std::string> unused_name;
    std::set<std::size_t> used;
    for (const auto& [name, rule] : source_.makers) {
      if (claims_.has(name)) {
        used.insert(rule);
      } else if (!unused_name.contains(rule) && passes_filter(name)) {
        unused_name[rule] = name;
      }
    }
    for (std::size_t rule = 0; rule < source_.rules.size(); ++rule) {
      const AdaptedSource::AppliedRule& applied = source_.rules[rule];
      const std::string label = fmt::format("adapter {}", rule + 1);
      const std::string idle = printable(applied.rule->description()) + " matches nothing in the state";
      if (applied.own && !claims_.has_custom(rule)) {
        differences_[label] = idle + "  (if it need not, say so in is_applicable)";
      } else if (!applied.own && !used.contains(rule) && unused_name.contains(rule)) {
        differences_[label] = fmt::format("{}  (it makes {})", idle, printable(unused_name[rule]));
      }
    }
  }

  MeshContext& mesh_;
  Channel& channel_;
  const Inventory& inventory_;
  const AdaptedSource& source_;
  const RestoreOptions& options_;
  BlobFetcher blobs_;
  Claims claims_;
  Offers::const_iterator next_offer_ = source_.offers.begin();
  std::vector<Pattern> may_be_missing_;
  /// With the name in the state, then the stored entry.
  std::vector<std::tuple<std::string, const StoredBlob*, Variable>> variables_;
  std::vector<Fitting> fittings_;
  /// Offers that no rank uses, or not wholly.
  std::vector<std::string> unclaimed_;
  Differences differences_;
  RestoreWork work_;
  std::optional<CustomCallbacks> callbacks_;
};

}  // namespace

RestoreWork match_state(MeshContext& mesh, const Listing& listing, const StateEntries& state,
                        const RestoreOptions& options) {
  // An adapter gets a `Reader`.
  if (!options.adapters.empty()) make_all_blobs_readable(mesh.channel(), listing);
  const AdaptedSource source = adapt_source(mesh.channel(), listing.inventory, options.adapters);
  return Matcher(mesh, listing, source, options).match(state);
}

}  // namespace meshckpt::internal
