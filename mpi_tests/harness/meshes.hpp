#pragma once

#include <mpi.h>

#include <vector>

#include "meshckpt/mesh.hpp"

namespace meshckpt::test {

/// What MESHCKPT_TEST_UCX names: libmeshckpt_ucx.so, or null.
[[nodiscard]] const char* ucx_library();

/// Collective. As `Mesh`'s constructor, unless there is a `ucx_library`: then MPI only brings the ranks together.
[[nodiscard]] Mesh mesh_of(MPI_Comm comm, const std::vector<Axis>& axes, MeshOptions options = {});

}  // namespace meshckpt::test
