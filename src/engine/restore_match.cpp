#include "engine/restore_match.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "geometry/cast.hpp"
#include "geometry/shape.hpp"
#include "storage/source_reader.hpp"

namespace meshckpt::internal {
namespace {

/// By name, how the state and the source differ. An empty text stands for "not in the checkpoint".
using Differences = std::map<std::string, std::string>;

std::string_view stored_kind(const Inventory& inventory, const std::string& name) {
  if (inventory.find_tensor(name)) return "a tensor";
  const std::span<const StoredBlob> blobs = inventory.find_blobs(name);
  if (blobs.empty()) return {};
  if (blobs.front().kind == BlobKind::value) return "a value";
  return blobs.front().kind == BlobKind::per_rank ? "per-rank state" : "a feed";
}

class Matcher {
 public:
  Matcher(Channel& channel, const Inventory& inventory, const RestoreOptions& options)
      : channel_(channel),
        inventory_(inventory),
        options_(options),
        reader_(inventory),
        claimed_(inventory.tensors.size() + inventory.blobs.size()) {
    work_.requests.resize(inventory.tensors.size());
  }

  RestoreWork match(const StateEntries& state) && {
    channel_.together("match the state", [&] {
      for (const auto& [name, tensor] : state.tensors) {
        if (is_stored_as(name, "a tensor")) match_tensor(name, tensor);
      }
      for (const auto& [name, variable] : state.values) {
        if (is_stored_as(name, "a value")) match_value(name, variable);
      }
      for (const auto& [name, object] : state.per_rank) {
        if (is_stored_as(name, "per-rank state")) match_per_rank(name, *object);
      }
      for (const auto& [name, feeds] : state.feeds) {
        if (is_stored_as(name, "a feed")) match_feeds(name, feeds);
      }
    });
    channel_.any(claimed_);
    const auto values = channel_.from_root("read the values", [&] { return read_claimed_values(); });
    channel_.together("match the values", [&] {
      fit_values(values);
      list_unclaimed();
    });
    const auto differences = channel_.merge_all("compare the state", std::move(differences_),
                                                [](Differences& lower, Differences higher) { lower.merge(higher); });
    if (!differences.empty()) throw Error(ErrorCode::mismatch, list_differences(differences));
    for (auto* names : {&work_.report.restored, &work_.report.kept}) std::sort(names->begin(), names->end());
    return std::move(work_);
  }

 private:
  bool passes_filter(const std::string& name) {
    return !options_.filter || run_callback(channel_.watch(), name, [&] { return options_.filter(name); });
  }

  bool is_stored_as(const std::string& name, std::string_view kind) {
    if (!passes_filter(name)) {
      work_.report.kept.push_back(name);
      return false;
    }
    const std::string_view stored = stored_kind(inventory_, name);
    if (stored == kind) return true;
    differences_[name] = stored.empty() ? "" : fmt::format("stored {}, state has {}", stored, kind);
    return false;
  }

  void claim(const StoredBlob& blob) { claimed_[inventory_.tensors.size() + (&blob - inventory_.blobs.data())] = 1; }

  void match_tensor(const std::string& name, const TensorEntry& tensor) {
    const std::uint32_t number = inventory_.find_tensor(name).value();
    const TensorInfo& stored = inventory_.tensors[number].info;
    claimed_[number] = 1;
    if (!tensor.writable) fail_on(name, ErrorCode::invalid_argument, "its memory is const, or its strides overlap");
    if (!stored.dtype) {
      fail_on(name, ErrorCode::unsupported, "this release does not know its dtype {}", printable(stored.dtype_name));
    }
    const bool may_cast = options_.validation == Validation::exact_up_to_dtype ||
                          options_.validation == Validation::contains_state_up_to_dtype;
    const bool dtype_fits = can_cast(*stored.dtype, tensor.dtype) &&
                            (may_cast || tensor.dtype == stored.dtype || tensor.dtype == stored.original_dtype);
    if (!dtype_fits || stored.shape != tensor.shape) {
      differences_[name] = fmt::format("stored {}{}, state has {}{}", stored.dtype_name, format_shape(stored.shape),
                                       to_string(tensor.dtype), format_shape(tensor.shape));
      if (stored.shape == tensor.shape && can_cast(*stored.dtype, tensor.dtype)) {
        differences_[name] += "  (to cast it, validate up to dtype)";
      }
      return;
    }
    work_.requests[number] = tensor.pieces;
    work_.report.restored.push_back(name);
  }

  void match_value(const std::string& name, const ValuePointer& variable) {
    if (!is_writable(variable)) fail_on(name, ErrorCode::invalid_argument, "its variable is const");
    claim(inventory_.find_blobs(name).front());
    variables_.emplace_back(name, variable);
  }

  void match_per_rank(const std::string& name, Savable& object) {
    const std::span<const StoredBlob> blobs = inventory_.find_blobs(name);
    if (options_.per_rank != OnResize::read_all && inventory_.metadata.ranks == channel_.size()) {
      if (match_keyed(name, channel_.rank(), object, "rank")) work_.report.restored.push_back(name);
      return;
    }
    for (const StoredBlob& blob : blobs) claim(blob);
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
      work_.report.restored.push_back(name);
    }
  }

  void match_feeds(const std::string& name, const std::map<std::int64_t, Savable*>& feeds) {
    for (const auto& [id, object] : feeds) match_keyed(name, id, *object, "feed");
    work_.report.restored.push_back(name);
  }

  bool match_keyed(const std::string& name, std::int64_t key, Savable& object, std::string_view key_word) {
    const std::span<const StoredBlob> blobs = inventory_.find_blobs(name);
    const auto blob =
        std::partition_point(blobs.begin(), blobs.end(), [&](const StoredBlob& b) { return b.key < key; });
    if (blob == blobs.end() || blob->key != key) {
      differences_[name] = fmt::format("nothing is stored for {} {}", key_word, key);
      return false;
    }
    claim(*blob);
    work_.final_actions.push_back({name, [&object, bytes = reader_.read(*blob)] { object.set_state(bytes); }});
    return true;
  }

  std::map<std::string, Bytes> read_claimed_values() {
    std::map<std::string, Bytes> values;
    for (std::size_t i = 0; i < inventory_.blobs.size(); ++i) {
      const StoredBlob& blob = inventory_.blobs[i];
      if (blob.kind == BlobKind::value && claimed_[inventory_.tensors.size() + i] != 0)
        values[blob.name] = reader_.read(blob);
    }
    return values;
  }

  void fit_values(const std::map<std::string, Bytes>& values) {
    for (const auto& [name, variable] : variables_) {
      const Value value = Value::decode(values.at(name));
      if (const auto misfit = value_misfit(variable, value)) differences_[name] = *misfit;
      work_.final_actions.push_back({name, [variable = variable, value] { store_value(variable, value); }});
      work_.report.restored.push_back(name);
    }
  }

  void list_unclaimed() {
    const bool is_exact =
        options_.validation == Validation::exact || options_.validation == Validation::exact_up_to_dtype;
    std::set<std::string> ignored;
    for (std::size_t i = 0; i < claimed_.size(); ++i) {
      if (claimed_[i] != 0) continue;
      const StoredBlob* blob =
          i < inventory_.tensors.size() ? nullptr : &inventory_.blobs[i - inventory_.tensors.size()];
      const std::string& name = blob != nullptr ? blob->name : inventory_.tensors[i].info.name;
      if (!ignored.insert(name).second || !is_exact || !passes_filter(name)) continue;
      const bool is_keyed = blob != nullptr && blob->kind != BlobKind::value;
      differences_.try_emplace(name, is_keyed ? fmt::format("stored for {} {}, which no rank claims",
                                                            blob->kind == BlobKind::feed ? "feed" : "rank", blob->key)
                                              : "stored, but not in the state");
    }
    work_.report.ignored.assign(ignored.begin(), ignored.end());
  }

  [[nodiscard]] std::string list_differences(const Differences& differences) const {
    // The search for a like name is slow, and a few suggestions show the pattern.
    int suggestions_left = 20;
    std::size_t width = 0;
    for (const auto& [name, text] : differences) width = std::max(width, std::min<std::size_t>(name.size(), 60));
    std::string list =
        differences.size() == 1 ? "1 entry differs" : fmt::format("{} entries differ", differences.size());
    for (const auto& [name, text] : differences) {
      list += fmt::format("\n  {:{}}  {}", printable(name), width, text.empty() ? "not in the checkpoint" : text);
      if (!text.empty() || suggestions_left-- <= 0) continue;
      if (const auto closest = closest_name(name, work_.report.ignored))
        list += fmt::format("  (closest: {})", printable(*closest));
    }
    return list;
  }

  Channel& channel_;
  const Inventory& inventory_;
  const RestoreOptions& options_;
  SourceReader reader_;
  /// For each stored tensor, then each blob: whether some rank uses it.
  std::vector<std::uint8_t> claimed_;
  std::vector<std::pair<std::string, ValuePointer>> variables_;
  Differences differences_;
  RestoreWork work_;
};

}  // namespace

RestoreWork match_state(MeshContext& mesh, const std::shared_ptr<const Inventory>& inventory, const StateEntries& state,
                        const RestoreOptions& options) {
  return Matcher(mesh.channel(), *inventory, options).match(state);
}

}  // namespace meshckpt::internal
