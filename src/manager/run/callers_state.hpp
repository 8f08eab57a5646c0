#pragma once

#include <functional>

#include "comm/mesh_context.hpp"
#include "meshckpt/state.hpp"

namespace meshckpt::internal {

/// Gives a state that stays valid until the current call of the `Checkpointer` ends.
using StateProvider = std::function<const State&()>;

/// Collective. Has the caller's code give a state of `mesh`; that code may make collective calls itself.
/// What it throws on any rank is thrown on all, and an `Error` keeps its code.
[[nodiscard]] inline const State& callers_state(MeshContext& mesh, const StateProvider& provider) {
  const State* state = nullptr;
  std::optional<Error> failure;
  try {
    const Phase untimed(mesh.channel().watch(), "");
    state = &provider();
    if (&MeshContext::of(state->mesh()) != &mesh) {
      fail(ErrorCode::invalid_argument,
           "the state and the Checkpointer must be made from the same Mesh, or copies of it");
    }
  } catch (...) {
    failure = current_error(ErrorCode::callback);
  }
  mesh.channel().agree("build the state", failure);
  return *state;
}

}  // namespace meshckpt::internal
