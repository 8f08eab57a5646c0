#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "engine/adapters/adapted_source.hpp"
#include "engine/restore/claims.hpp"
#include "engine/restore/restore_work.hpp"

namespace meshckpt::internal {

/// Finds the tensors of a state that the caller's own adapters fill, and adds what that takes to a restore's work:
/// reads into host buffers, and a final action that calls `reshard` and copies its result.
class CustomCallbacks {
 public:
  struct Context {
    MeshContext& mesh;
    const AdaptedSource& source;
    const StateEntries& state;
    const RestoreOptions& options;
    std::function<bool(const std::string& name)> passes_filter;
    Claims& claims;
    RestoreWork& work;
  };

  /// Collective.
  explicit CustomCallbacks(Context context);

  [[nodiscard]] bool fills(const std::string& entry) const { return assigned_.contains(entry); }

  /// Once the claims are shared: throws if a stored tensor asked to fill an entry that is filled without it.
  void check_rivals() const;

 private:
  struct Assignment {
    std::size_t rule = 0;
    /// The name that the adapter was asked with.
    std::string key;
    std::shared_ptr<const ReshardCallback> callback;
  };

  void ask_about_unclaimed(const std::set<std::string>& claimed);
  void ask(std::size_t rule, const std::string& key);
  void assign(const std::string& entry, const Assignment& assignment);
  void plan_piece(const std::string& entry, const Assignment& assignment, const Slice& slice, const View& target);
  [[nodiscard]] std::string describe(const Assignment& assignment) const;

  Context context_;
  std::map<std::string, Assignment> assigned_;
  /// Later answers of one adapter for an entry that it fills already. That is sound if their keys are among the inputs.
  std::vector<std::pair<std::string, Assignment>> rivals_;
  /// The keys that this rank's callbacks read.
  std::set<std::string> read_;
};

}  // namespace meshckpt::internal
