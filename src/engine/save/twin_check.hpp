#pragma once

#include "comm/mesh_context.hpp"
#include "exchange/transport/held_memory.hpp"

namespace meshckpt::internal {

/// Collective. Compares the pieces that `plan.twin_checks` lists: whole if `strict` or small, and else by a sample.
/// If some differ, it throws when `strict`, and else rank 0 warns, once for each tensor in the life of the mesh.
/// Returns false if it has warned: the caller then plans again, which takes those tensors from one replica group.
[[nodiscard]] bool check_twins(MeshContext& mesh, const Plan& plan, const PiecesByTensor& pieces, bool strict);

}  // namespace meshckpt::internal
