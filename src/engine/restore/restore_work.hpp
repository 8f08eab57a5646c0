#pragma once

#include <functional>
#include <string>
#include <vector>

#include "comm/mesh_context.hpp"
#include "engine/adapters/offer.hpp"
#include "meshckpt/restore.hpp"
#include "state/entries.hpp"
#include "storage/read/listing.hpp"

namespace meshckpt::internal {

/// All that a restore will do to one rank's memory, checked and not yet begun.
struct RestoreWork {
  /// Runs after the reading, as the caller's code.
  struct Action {
    std::string name;
    std::function<void()> run;
  };

  /// By stored tensor: which of its elements go where. None is empty, and each view can be cast to.
  std::vector<std::vector<HeldPiece>> requests;
  std::vector<View> zeros;
  std::vector<Action> final_actions;
  /// With its lists filled in.
  RestoreReport report;
};

/// Adds the reads and the zero fills that put `wanted` of `offer` in `target`.
void request_offer(const Offer& offer, const Region& wanted, const View& target, RestoreWork& work);

[[nodiscard]] bool allows_casts(Validation validation) noexcept;

/// Throws unless `tensor` can be restored into.
void require_writable(const std::string& name, const TensorEntry& tensor);

/// Collective. Reads the requests through the block plan, each needed block once, and fills in the zeros.
/// It takes the checksums out of `listing`. A failure once memory has begun to change says so.
void read_requests(MeshContext& mesh, const std::filesystem::path& path, Listing& listing, RestoreWork& work,
                   const RestoreOptions& options);

/// `error`, for a failure once memory has begun to change.
[[nodiscard]] Error with_tensors_unspecified(const Error& error);

}  // namespace meshckpt::internal
