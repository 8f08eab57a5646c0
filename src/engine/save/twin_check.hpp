#pragma once

#include "comm/mesh_context.hpp"
#include "exchange/transport/held_memory.hpp"

namespace meshckpt::internal {

/// Collective. Compares the pieces that `plan.twin_checks` lists. If some differ, it throws when `strict`, and else
/// rank 0 warns, once for each tensor in the life of the mesh.
void check_twins(MeshContext& mesh, const Plan& plan, const PiecesByTensor& pieces, bool strict);

}  // namespace meshckpt::internal
