// Uses `verify`, on 2 ranks, as a user would write it. Every later release must compile this without warnings, and pass
// it unedited.

#include <filesystem>
#include <fstream>

#include "check.hpp"

namespace mc = meshckpt;

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  CHECK(argc == 3);
  const std::filesystem::path stored = argv[1];
  const std::filesystem::path copy = argv[2];
  {
    const mc::Mesh mesh(MPI_COMM_WORLD, {{"x", -1}});
    mc::Progress told;
    const mc::VerifyOptions options{.progress = [&](const mc::Progress& progress) { told = progress; }};
    const mc::VerifyReport sound = mc::verify(stored, options);
    CHECK(sound.ok() && sound.kind == "checkpoint" && sound.tensors > 0);
    CHECK(told.bytes_done == told.bytes_total && told.bytes_total > 0 && told.bytes_total < sound.file_bytes);

    mesh.together("make a damaged copy", [&] {
      if (mesh.rank() != 0) return;
      std::filesystem::remove_all(copy);
      std::filesystem::copy(stored, copy);
      std::ofstream(copy / "part-0001.h5", std::ios::app) << "more";
    });
    const mc::VerifyReport damaged = mc::verify(mesh, copy);
    CHECK(!damaged.ok() && damaged.damaged.size() == 1);
    const mc::Damage& damage = damaged.damaged.front();
    CHECK(damage.kind == "file" && damage.name.ends_with("part-0001.h5") && damage.code == mc::ErrorCode::corrupt);
    CHECK(!damage.cause.empty() && damage.faults == 1);
  }
  MPI_Finalize();
}
