// Uses what release 0.4 added for the local tier, on 2 ranks, in the current folder, which must be empty.
// Every later release must compile this without warnings, and pass it unedited.

#include <vector>

#include "check.hpp"

namespace mc = meshckpt;

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  {
    const mc::Mesh mesh(MPI_COMM_WORLD, {{"x", -1}});
    std::vector<float> rows(12);
    mc::State state(mesh);
    state.add("w", mc::Tensor::sharded(rows, {6, 4}, mc::Layout::parse("x")));

    const mc::LocalOptions local = {.dir = ".", .save_policy = mc::every_n_steps(2), .copies = 1, .keep_last_n = 2};
    const mc::CheckpointerOptions options = {.dir = "run", .save_policy = mc::every_n_steps(100), .local = local};
    mc::Checkpointer dying(mesh, options);
    for (int step = 1; step <= 7; ++step) {
      rows.assign(12, static_cast<float>(step));
      CHECK(!dying.save(step, state));
    }
    dying.wait();
    CHECK(dying.last_local_report().value().tier == "local");
    dying.abandon();
    MPI_Barrier(MPI_COMM_WORLD);

    mc::Checkpointer next(mesh, options);
    CHECK(next.local_steps() == std::vector<std::int64_t>({4, 6}));
    CHECK(next.restore(state) == 6);
    CHECK(rows == std::vector<float>(12, 6));
    CHECK(next.last_restore_report().value().tier == "local");
    next.close();
    CHECK(next.steps() == std::vector<std::int64_t>{6});
  }
  MPI_Finalize();
}
