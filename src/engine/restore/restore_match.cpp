#include "engine/restore/restore_match.hpp"

#include <algorithm>
#include <set>

#include "base/pattern.hpp"
#include "base/text.hpp"
#include "engine/restore/claims.hpp"
#include "engine/restore/custom_callbacks.hpp"
#include "engine/restore/differences.hpp"
#include "storage/read/source_reader.hpp"

namespace meshckpt::internal {
namespace {

class Matcher {
 public:
  Matcher(MeshContext& mesh, const Inventory& inventory, const AdaptedSource& source, const RestoreOptions& options)
      : mesh_(mesh),
        channel_(mesh.channel()),
        inventory_(inventory),
        source_(source),
        options_(options),
        reader_(inventory),
        claims_(inventory, source) {
    work_.requests.resize(inventory.tensors.size());
  }

  RestoreWork match(const StateEntries& state) && {
    if (source_.has_custom_rules()) {
      const auto filter = [this](const std::string& name) { return passes_filter(name); };
      callbacks_.emplace(CustomCallbacks::Context{mesh_, source_, state, options_, filter, claims_, work_});
    }
    channel_.together("match the state", [&] { match_entries(state); });
    claims_.share(channel_);
    const auto values = channel_.from_root("read the values", [&] { return read_claimed_values(); });
    channel_.together("match the values", [&] {
      if (callbacks_) callbacks_->check_rivals();
      fit_values(values);
      note_unclaimed();
      note_idle_rules();
    });
    const auto differences = channel_.merge_all("compare the state", std::move(differences_),
                                                [](Differences& lower, Differences higher) { lower.merge(higher); });
    if (!differences.empty()) throw Error(ErrorCode::mismatch, list_differences(differences, unclaimed_));

    RestoreReport& report = work_.report;
    report.ignored = claims_.ignored();
    for (auto* names : {&report.restored, &report.adapted, &report.kept}) {
      if (!std::ranges::is_sorted(*names)) std::ranges::sort(*names);
    }
    return std::move(work_);
  }

 private:
  void match_entries(const StateEntries& state) {
    may_be_missing_ = parse_patterns(options_.may_be_missing);
    for (const auto& [name, tensor] : state.tensors) {
      if (callbacks_ && callbacks_->fills(name)) continue;
      if (const OfferPtr offer = claim_offer(name, "a tensor")) match_tensor(name, offer, tensor);
    }
    for (const auto& [name, variable] : state.values) {
      if (const OfferPtr offer = claim_offer(name, "a value")) match_value(name, blobs_of(*offer).front(), variable);
    }
    for (const auto& [name, object] : state.per_rank) {
      if (const OfferPtr offer = claim_offer(name, "per-rank state")) match_per_rank(name, blobs_of(*offer), *object);
    }
    for (const auto& [name, feeds] : state.feeds) {
      const OfferPtr offer = claim_offer(name, "a feed");
      if (!offer) continue;
      bool any_stored = false;
      for (const auto& [id, object] : feeds) any_stored |= match_keyed(name, blobs_of(*offer), id, *object);
      note_filled_if(any_stored, name);
    }
  }

  bool passes_filter(const std::string& name) {
    return !options_.filter || run_callback(channel_.watch(), name, [&] { return options_.filter(name); });
  }

  [[nodiscard]] std::span<const StoredBlob> blobs_of(const Offer& offer) const {
    return inventory_.find_blobs(offer.stored_name);
  }

  [[nodiscard]] std::string_view kind_of(const Offer& offer) const {
    if (offer.is_tensor) return "a tensor";
    const BlobKind kind = blobs_of(offer).front().kind;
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

  void match_value(const std::string& name, const StoredBlob& blob, const ValuePointer& variable) {
    if (!is_writable(variable)) fail_on(name, ErrorCode::invalid_argument, "its variable is const");
    claims_.claim(blob);
    variables_.emplace_back(name, blob.name, variable);
  }

  void match_per_rank(const std::string& name, std::span<const StoredBlob> blobs, Savable& object) {
    if (inventory_.metadata.ranks == channel_.size()) {
      return note_filled_if(match_keyed(name, blobs, channel_.rank(), object), name);
    }
    for (const StoredBlob& blob : blobs) claims_.claim(blob);
    if (options_.per_rank == OnResize::fail) {
      differences_[name] =
          fmt::format("per-rank state of {} ranks, but there are {} now  (set per_rank to skip or read_all)",
                      inventory_.metadata.ranks, channel_.size());
    } else if (options_.per_rank == OnResize::skip) {
      work_.report.kept.push_back(name);
    } else {
      std::map<int, Bytes> states;
      for (const StoredBlob& blob : blobs) states[static_cast<int>(blob.key)] = reader_.read(blob);
      work_.final_actions.push_back({name, [&object, states = std::move(states)] { object.set_states(states); }});
      note_filled(name);
    }
  }

  static std::string_view key_word(const StoredBlob& blob) { return blob.kind == BlobKind::feed ? "feed" : "rank"; }

  /// False if nothing is stored for `key`, as for a feed that a grown job has added.
  bool match_keyed(const std::string& name, std::span<const StoredBlob> blobs, std::int64_t key, Savable& object) {
    const auto blob =
        std::partition_point(blobs.begin(), blobs.end(), [&](const StoredBlob& b) { return b.key < key; });
    if (blob == blobs.end() || blob->key != key) {
      if (!matches_any(may_be_missing_, name)) {
        differences_[name] = fmt::format("nothing is stored for {} {}  (to start it afresh, list it in may_be_missing)",
                                         key_word(blobs.front()), key);
      }
      return false;
    }
    claims_.claim(*blob);
    work_.final_actions.push_back({name, [&object, bytes = reader_.read(*blob)] { object.set_state(bytes); }});
    return true;
  }

  std::map<std::string, Bytes> read_claimed_values() {
    std::map<std::string, Bytes> values;
    for (const StoredBlob& blob : inventory_.blobs) {
      if (blob.kind == BlobKind::value && claims_.has(blob)) values[blob.name] = reader_.read(blob);
    }
    return values;
  }

  void fit_values(const std::map<std::string, Bytes>& values) {
    for (const auto& [name, stored_name, variable] : variables_) {
      const Value value = Value::decode(values.at(stored_name));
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
    for (const StoredBlob& blob : blobs_of(offer)) {
      if (claims_.has(blob)) continue;
      if (blob.kind == BlobKind::value) return "stored, but not in the state";
      return fmt::format("stored for {} {}, which no rank claims", key_word(blob), blob.key);
    }
    return std::nullopt;
  }

  void note_unclaimed() {
    const bool is_exact =
        options_.validation == Validation::exact || options_.validation == Validation::exact_up_to_dtype;
    for (const auto& [name, offer] : source_.offers) {
      const auto text = leftover(name, *offer);
      if (!text) continue;
      unclaimed_.push_back(name);
      if (is_exact && passes_filter(name)) differences_.try_emplace(name, *text);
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
  SourceReader reader_;
  Claims claims_;
  Offers::const_iterator next_offer_ = source_.offers.begin();
  std::vector<Pattern> may_be_missing_;
  /// With the name in the state, then the stored one.
  std::vector<std::tuple<std::string, std::string, ValuePointer>> variables_;
  /// Offers that no rank uses, or not wholly.
  std::vector<std::string> unclaimed_;
  Differences differences_;
  RestoreWork work_;
  std::optional<CustomCallbacks> callbacks_;
};

}  // namespace

RestoreWork match_state(MeshContext& mesh, const std::shared_ptr<const Inventory>& inventory, const StateEntries& state,
                        const RestoreOptions& options) {
  const AdaptedSource source = adapt_source(mesh.channel(), inventory, options.adapters);
  return Matcher(mesh, *inventory, source, options).match(state);
}

}  // namespace meshckpt::internal
