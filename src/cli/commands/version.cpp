#include <hdf5.h>
#include <mpi.h>

#include <algorithm>
#include <array>

#include "cli/commands/commands.hpp"
#include "cli/terminal/output.hpp"
#include "meshckpt/device.hpp"
#include "storage/format/format.hpp"

namespace meshckpt::internal::cli {
namespace {

/// MPI allows this call before it has been started.
std::string mpi_library() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING + 1> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  std::string name(text.data());
  name.resize(std::min(name.size(), name.find_first_of(",\n")));
  std::ranges::replace(name, '\t', ' ');
  return name;
}

std::optional<std::string> unless_empty(std::string_view version) {
  return version.empty() ? std::nullopt : std::optional<std::string>(version);
}

}  // namespace

void print_version(bool json) {
  const std::string hdf5 =
      std::to_string(H5_VERS_MAJOR) + "." + std::to_string(H5_VERS_MINOR) + "." + std::to_string(H5_VERS_RELEASE);
  const std::optional<std::string> cuda = unless_empty(cuda_version());
  const std::optional<std::string> nccl = unless_empty(nccl_version());
  if (json) {
    print_json(Json::object({{"meshckpt", MESHCKPT_RELEASE},
                             {"format_version", format::version},
                             {"mpi", mpi_library()},
                             {"hdf5", hdf5},
                             {"cuda", cuda},
                             {"nccl", nccl}}));
    return;
  }
  print_line("meshckpt " MESHCKPT_RELEASE);
  Table table("ll");
  table.add({"format", std::to_string(format::version)});
  table.add({"MPI", mpi_library()});
  table.add({"HDF5", hdf5 + " (parallel)"});
  table.add({"CUDA", cuda.value_or("not built in")});
  table.add({"NCCL", nccl.value_or("not built in")});
  table.print();
}

}  // namespace meshckpt::internal::cli
