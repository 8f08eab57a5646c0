// The ranks of a job that MPI did not start, and parts of one that it did. They meet in Python.
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <array>
#include <cerrno>

#include "blocking.hpp"
#include "comm/joining.hpp"
#include "comm/mesh_context.hpp"
#include "group/carried/carried_group.hpp"
#include "group/carried/load_carrier.hpp"
#include "group/mpi.hpp"
#include "group/tree.hpp"
#include "handles.hpp"

namespace meshckpt::python {
namespace {

/// A mesh's deadline, for the time before there is a mesh.
struct Deadline {
  Deadline(double seconds, int rank) : watchdog(internal::deadline_to_meet(internal::Seconds(seconds)), rank) {}

  internal::Watchdog watchdog;
  internal::Watchdog::Watch watch{watchdog};
};

struct Endpoint {
  std::unique_ptr<internal::Carrier> carrier;
};

/// Each member is its address, and the other fields of a `Member`.
GroupHandle join(Endpoint& self, int rank, int size, std::uint64_t secret,
                 const std::map<int, std::pair<nb::bytes, std::vector<int>>>& members, double deadline) {
  internal::Roster roster{rank, size, secret, {}};
  for (const auto& [other, it] : members) {
    const auto& [address, place] = it;
    roster.members[other] = {{address.c_str(), address.size()}, place.at(0), place.at(1), place.at(2)};
  }
  const internal::Seconds seconds = internal::deadline_to_meet(internal::Seconds(deadline));
  return {blocking(size, [&] { return internal::join(std::move(self.carrier), roster, seconds); })};
}

/// The name and an address of each network interface that is up, once for each of its addresses.
std::vector<std::pair<std::string, std::string>> network_interfaces() {
  ifaddrs* listed = nullptr;
  if (getifaddrs(&listed) != 0) throw internal::system_error(errno, "list", "the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(listed, freeifaddrs);
  std::vector<std::pair<std::string, std::string>> found;
  for (const ifaddrs* it = listed; it != nullptr; it = it->ifa_next) {
    std::array<char, NI_MAXHOST> text{};
    if (it->ifa_addr == nullptr || (it->ifa_flags & IFF_UP) == 0) continue;
    const socklen_t bytes = it->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    if (getnameinfo(it->ifa_addr, bytes, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
      found.emplace_back(it->ifa_name, text.data());
    }
  }
  return found;
}

/// Collective over those ranks of MPI_COMM_WORLD alone. It lasts as long as MPI.
MPI_Fint part_of_world(const std::vector<int>& ranks) {
  return blocking(static_cast<int>(ranks.size()),
                  [&] { return MPI_Comm_c2f(internal::communicator_of(ranks, MPI_COMM_WORLD, /*tag=*/0)); });
}

}  // namespace

void bind_groups(nb::module_& module) {
  const nb::class_<GroupHandle> group(module, "Group");
  module.def("lone_group", [] { return GroupHandle{internal::lone_group()}; });
  module.def("part_of_world", &part_of_world);
  module.def("tree_neighbours", &internal::tree::neighbours_of);
  module.def("network_interfaces", &network_interfaces);
  nb::class_<Deadline>(module, "Deadline")
      .def(nb::init<double, int>())
      .def("enter", [](Deadline& self, std::string phase) { self.watch.enter(std::move(phase)); });
  nb::class_<Endpoint>(module, "Endpoint")
      .def("__init__",
           [](Endpoint* self, const std::filesystem::path& library, const std::string& devices) {
             new (self) Endpoint{internal::load_carrier(library, devices)};
           })
      .def("address",
           [](const Endpoint& self) {
             const std::string address = self.carrier->address();
             return nb::bytes(address.data(), address.size());
           })
      .def("join", &join);
}

}  // namespace meshckpt::python
