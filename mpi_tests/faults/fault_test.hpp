#pragma once

#include <cstdlib>
#include <iostream>
#include <string>

#include "faults/model.hpp"
#include "faults/shim/shim.hpp"

namespace meshckpt::test {

inline constexpr long lustre_magic = 0x0bd00bd0;

/// Chooses between the size of a test under `scripts/test faults` and its size elsewhere.
inline int whole_or_quick(int whole, int quick) {
  return std::getenv("MESHCKPT_FAULTS_WHOLE") != nullptr ? whole : quick;
}

/// Prints a line that scripts/suites/faults collects.
inline void print_count(const std::string& text) {
  if (rank() == 0) std::cout << "count: " << text << std::endl;
}

class FaultTest : public ::testing::Test {
 protected:
  void TearDown() override {
    shim::set_hook({});
    shim::configure({});
  }

  static MeshOptions quiet() {
    return {.log = [](LogLevel, std::string_view) {}};
  }

  const std::filesystem::path folder = std::filesystem::canonical(scratch());
  const std::filesystem::path path = folder / "final";
  const Mesh mesh{MPI_COMM_WORLD, {{"x", -1}}, quiet()};
  Model model{mesh};
};

}  // namespace meshckpt::test
