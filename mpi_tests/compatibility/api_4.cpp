// Uses what release 0.3 added for GPU jobs, on 2 ranks, in the current folder, which must be empty.
// Every later release must compile this without warnings, and pass it unedited.

#include <vector>

#include "check.hpp"

namespace mc = meshckpt;

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  {
    const mc::Mesh mesh(MPI_COMM_WORLD, {{"x", -1}}, {.device = {.min_nccl_bytes = 1 << 20}});
    std::vector<float> rows(12);
    mc::State state(mesh);
    state.add("w", mc::Tensor::sharded(rows, {6, 4}, mc::Layout::parse("x")));

    mc::Checkpointer checkpointer(mesh, {.dir = "run"});
    checkpointer.prepare(state);
    checkpointer.prepare([&] { return state; });
    CHECK(checkpointer.steps().empty());
    checkpointer.save(1, state);
    checkpointer.close();
    CHECK(checkpointer.last_report().value().device_bytes == 0);
  }
  MPI_Finalize();
}
