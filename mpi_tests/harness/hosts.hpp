#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "comm/mesh_context.hpp"
#include "harness/files.hpp"

namespace meshckpt::test {

/// Local. From now on `mesh` takes each rank to be on the host with that number, though all are on one machine.
inline void pretend_hosts(const Mesh& mesh, const std::vector<int>& hosts) {
  std::vector<int> lowest_ranks(hosts.size());
  std::ranges::transform(hosts, lowest_ranks.begin(),
                         [&](int host) { return static_cast<int>(std::ranges::find(hosts, host) - hosts.begin()); });
  internal::MeshContext::of(mesh).pretend_nodes(std::move(lowest_ranks));
}

/// Local. A name on tmpfs that is this test's alone. The test makes the folder, and removes it.
[[nodiscard]] inline std::filesystem::path memory_scratch() {
  return "/dev/shm/meshckpt-test-" + std::to_string(std::hash<std::string>()(scratch()));
}

}  // namespace meshckpt::test
