#include <fmt/core.h>
#include <hdf5.h>
#include <malloc.h>

#include <map>
#include <thread>

#include "faults/fault_test.hpp"

namespace meshckpt::test {
namespace {

/// HDF5 numbers the identifiers of each kind in turn, so those below a new one can be counted.
std::int64_t count_open_before(hid_t newest) {
  constexpr hid_t serial_bits = (hid_t{1} << 48) - 1;
  std::int64_t count = 0;
  for (hid_t id = newest & ~serial_bits; id < newest; ++id) count += H5Iis_valid(id) > 0 ? 1 : 0;
  H5Idec_ref(newest);
  return count;
}

/// Open MPI gives each new handle the lowest free Fortran index, so the last of many new ones tells how many are taken.
template <class Handle, class Make, class Index>
std::int64_t count_mpi_handles([[maybe_unused]] Make make, [[maybe_unused]] Index index,
                               [[maybe_unused]] int (*free)(Handle*)) {
  std::int64_t highest = 0;
#ifdef OPEN_MPI
  std::array<Handle, 32> handles{};
  for (Handle& handle : handles) {
    make(&handle);
    highest = std::max<std::int64_t>(highest, index(handle));
  }
  for (Handle& handle : handles) free(&handle);
#endif
  return highest;
}

std::map<std::string, std::int64_t> count_handles() {
  return {
      {"descriptors", std::ssize(list_directory("/proc/self/fd"))},
      {"threads", std::ssize(list_directory("/proc/self/task"))},
      {"HDF5 files and objects", H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL)},
      {"HDF5 property lists", count_open_before(H5Pcreate(H5P_FILE_ACCESS))},
      {"HDF5 dataspaces", count_open_before(H5Screate(H5S_SCALAR))},
      {"HDF5 types", count_open_before(H5Tcopy(H5T_C_S1))},
      {"MPI communicators", count_mpi_handles([](MPI_Comm* comm) { MPI_Comm_dup(MPI_COMM_SELF, comm); },
                                              [](MPI_Comm comm) { return MPI_Comm_c2f(comm); }, MPI_Comm_free)},
      {"MPI infos", count_mpi_handles(
                        MPI_Info_create, [](MPI_Info info) { return MPI_Info_c2f(info); }, MPI_Info_free)},
  };
}

std::int64_t heap_bytes() {
  const struct mallinfo2 heap = ::mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

class Soak : public FaultTest {
 protected:
  /// Runs `round` to warm up and then `rounds` times more. `settle` brings all threads to rest.
  static void expect_flat(const std::string& what, int rounds, const std::function<void(std::int64_t)>& round,
                          const std::function<void()>& settle) {
    constexpr int warm_up = 30;
    // MPI's pools grow a little, in steps, when messages happen to pile up.
    constexpr std::int64_t slack_bytes = 128 << 10;
    std::int64_t number = 0;
    const auto run = [&](int count) {
      for (int done = 0; done < count; ++done) round(++number);
      settle();
      // A thread that has finished its work may take a moment to end.
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      return count_handles();
    };
    const auto handles = run(warm_up);
    const std::int64_t heap = heap_bytes();
    EXPECT_EQ(run(rounds), handles);
    std::int64_t growth = 0;
    for (const std::string& own : gather_all(std::to_string(heap_bytes() - heap))) {
      growth = std::max<std::int64_t>(growth, std::stoll(own));
    }
    EXPECT_LT(growth, slack_bytes);
    print_count(fmt::format("{} {}: no more handles, and at most {} bytes more heap on a rank", rounds, what, growth));
  }
};

TEST_F(Soak, BackgroundSavesLeaveMemoryAndHandlesFlat) {
  Checkpointer run(mesh, {.dir = path, .storage = Model::storage()});
  expect_flat(
      "background saves", whole_or_quick(1000, 100), [&](std::int64_t step) { run.save(step, model.at(step)); },
      [&] { run.wait(); });
  const std::optional<std::int64_t> last = run.restore(model.poisoned());
  EXPECT_EQ(model.version(), last);
}

TEST_F(Soak, NewMeshesCollectiveSavesFailuresAndRestoresLeaveThemFlatToo) {
  const auto round = [&](std::int64_t step) {
    const Mesh fresh(MPI_COMM_WORLD, {{"x", -1}}, quiet());
    Model state(fresh);
    Checkpointer run(fresh, {.dir = path, .background = false, .storage = Model::storage()});
    EXPECT_EQ(run.restore(state.poisoned()).value_or(0), step - 1);
    const ProgressCallback give_up = [](const Progress& progress) {
      if (rank() == 0 && progress.bytes_done > 0) throw std::runtime_error("no");
    };
    EXPECT_TRUE(fails(ErrorCode::callback, [&] { run.save(step, state.at(step), {.progress = give_up}); }));
    run.save(step, state.at(step));
  };
  expect_flat("rounds of a new mesh, a restore, a failed and a collective save", whole_or_quick(200, 20), round, [] {});
}

}  // namespace
}  // namespace meshckpt::test
