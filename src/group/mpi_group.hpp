#pragma once

#include <memory>

#include "group/group.hpp"

namespace meshckpt::internal {

/// Local. Throws `invalid_argument` unless MPI is running and `comm` can be a group.
[[nodiscard]] int rank_in(MPI_Comm comm);

/// Collective, and blocks: call it within a `Phase`. The group works on a duplicate of `comm`.
[[nodiscard]] std::unique_ptr<Group> mpi_group(MPI_Comm comm);

}  // namespace meshckpt::internal
