#include "harness/meshes.hpp"

#include <cstdlib>
#include <random>

#include "comm/joining.hpp"
#include "comm/mesh_context.hpp"
#include "group/carried/carried_group.hpp"
#include "group/carried/load_carrier.hpp"

namespace meshckpt::test {
namespace {

std::unique_ptr<internal::Group> group_over_ucx(MPI_Comm comm) {
  const Mesh meeting(comm, {{"all", -1}});
  if (meeting.size() == 1) return internal::lone_group();
  internal::Channel& channel = internal::MeshContext::of(meeting).channel();
  // With a device such as "lo", and UCX_TLS=tcp, the messages go as they do between hosts.
  const char* devices = std::getenv("UCX_NET_DEVICES");  // NOLINT(concurrency-mt-unsafe): nothing changes it
  std::unique_ptr<internal::Carrier> carrier = internal::load_carrier(ucx_library(), devices != nullptr ? devices : "");
  internal::Roster roster{meeting.rank(),
                          meeting.size(),
                          channel.from_root("secret", [] { return std::uint64_t{std::random_device()()}; }),
                          {}};
  const auto addresses =
      channel.merge_all("addresses", std::map<int, std::string>{{meeting.rank(), carrier->address()}},
                        [](auto& lower, auto higher) { lower.merge(higher); });
  for (const auto& [rank, address] : addresses) roster.members[rank] = {address};
  return internal::join(std::move(carrier), roster, MeshOptions().deadline);
}

}  // namespace

const char* ucx_library() {
  return std::getenv("MESHCKPT_TEST_UCX");  // NOLINT(concurrency-mt-unsafe): nothing changes it
}

Mesh mesh_of(MPI_Comm comm, const std::vector<Axis>& axes, MeshOptions options) {
  if (ucx_library() == nullptr) return {comm, axes, std::move(options)};
  if (comm != MPI_COMM_WORLD) return internal::MeshContext::mesh_over(*group_over_ucx(comm), axes, std::move(options));
  static const std::unique_ptr<internal::Group> all = group_over_ucx(comm);
  return internal::MeshContext::mesh_over(*all, axes, std::move(options));
}

}  // namespace meshckpt::test
