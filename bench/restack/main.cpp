// Compares restacking mod-sharded embedding tables with a plain restore of the same stack, in time and in memory.
//
//   mpirun -n 4 meshckpt-restack-bench NEW_DIRECTORY [MIB=2048] [REPEATS=5]

#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <meshckpt/meshckpt.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace mc = meshckpt;

namespace {

constexpr std::int64_t mib = 1 << 20;
constexpr std::int64_t columns = 64;
using Element = std::uint32_t;

/// Three tables of a half, three eighths and an eighth of the rows, each rotated differently.
mc::TableStacking stacking_of(std::int64_t bytes, std::int64_t shards) {
  const std::int64_t eighth = bytes / (columns * static_cast<std::int64_t>(sizeof(Element))) / 8;
  return mc::TableStacking::pack(
      shards,
      {{"users", 4 * eighth, columns, 0, 0}, {"items", 3 * eighth, columns, 0, 1}, {"tags", eighth, columns, 0, 2}});
}

/// Row `row` of a stack holds this number and those after it, or zeros if it is 0.
Element first_in_row(const mc::TableStacking& stacking, std::int64_t row) {
  const std::int64_t shard = row / stacking.rows_per_shard;
  std::int64_t rows_before = 0;
  for (const mc::StackedTable& table : stacking.tables) {
    const std::int64_t place = row % stacking.rows_per_shard - table.offset;
    const std::int64_t in_table =
        place * stacking.shards + (shard + stacking.shards - table.rotation % stacking.shards) % stacking.shards;
    if (place >= 0 && in_table < table.rows) return static_cast<Element>((rows_before + in_table) * columns + 1);
    rows_before += table.rows;
  }
  return 0;
}

/// This rank's rows of a stack.
class StackShard {
 public:
  StackShard(const mc::Mesh& mesh, const mc::TableStacking& stacking)
      : stacking_(stacking), box_(mesh.local_box(stacking.shape(), rows_)), elements_(box_.size(), 1), state_(mesh) {
    state_.add("stack", stacking.annotate(mc::Tensor::sharded(elements_, stacking.shape(), rows_)));
  }

  [[nodiscard]] const mc::State& state() const { return state_; }
  [[nodiscard]] double mebibytes() const { return static_cast<double>(elements_.size() * sizeof(Element)) / mib; }

  void fill() {
    for_each_element([](Element& element, Element right) { element = right; });
  }
  [[nodiscard]] bool is_right() {
    bool all = true;
    for_each_element([&](const Element& element, Element right) { all = all && element == right; });
    return all;
  }

 private:
  template <class Visit>
  void for_each_element(const Visit& visit) {
    for (std::int64_t row = 0; row < box_.shape[0]; ++row) {
      const Element first = first_in_row(stacking_, box_.start[0] + row);
      for (Element column = 0; column < columns; ++column) {
        visit(elements_[row * columns + column], first == 0 ? 0 : first + column);
      }
    }
  }

  mc::Layout rows_ = mc::Layout::parse("x, -");
  mc::TableStacking stacking_;
  mc::Box box_;
  std::vector<Element> elements_;
  mc::State state_;
};

void reset_peak_memory() {
  std::ofstream("/proc/self/clear_refs") << "5";
}

double peak_mebibytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  double kibibytes = 0;
  while (status >> word && word != "VmHWM:") continue;
  if (!(status >> kibibytes)) throw std::runtime_error("cannot read the peak memory from /proc/self/status");
  return kibibytes / 1024;
}

void evict_from_page_cache(const std::filesystem::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY);
  if (descriptor < 0 || posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED) != 0) {
    throw std::runtime_error("cannot evict " + file.string() + " from the page cache");
  }
  close(descriptor);
}

double most_over_ranks(double number) {
  MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return number;
}

/// One way to restore the stack, and what it has cost.
struct Case {
  std::string name;
  mc::TableStacking stacking;
  mc::RestoreOptions options = {};
  std::vector<double> seconds = {};
  double extra_mebibytes = 0;

  void run(const mc::Mesh& mesh, const std::filesystem::path& path, bool cold) {
    StackShard shard(mesh, stacking);
    if (cold) evict_from_page_cache(path / "state.h5");
    reset_peak_memory();
    mesh.barrier("start");
    const double start = MPI_Wtime();
    mc::restore(path, shard.state(), options);
    seconds.push_back(most_over_ranks(MPI_Wtime() - start));
    extra_mebibytes = std::max(extra_mebibytes, most_over_ranks(peak_mebibytes() - shard.mebibytes()));
    if (!shard.is_right()) throw std::runtime_error(name + " restored wrong values");
  }

  [[nodiscard]] double median_seconds() {
    std::ranges::sort(seconds);
    return seconds[seconds.size() / 2];
  }
};

void compare(const mc::Mesh& mesh, const std::filesystem::path& path, std::int64_t bytes, int repeats, bool cold) {
  const std::int64_t ranks = mesh.size();
  std::vector<Case> cases{{"plain restore", stacking_of(bytes, 2 * ranks)}};
  for (const std::int64_t shards : {ranks, 3 * ranks, ranks + 1}) {
    const mc::TableStacking stacking = stacking_of(bytes, shards);
    cases.push_back({std::to_string(2 * ranks) + " to " + std::to_string(shards) + " shards",
                     stacking,
                     {.adapters = {mc::adapters::restack_tables({{"stack", stacking}})}}});
  }
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (Case& one : cases) one.run(mesh, path, cold);
  }
  if (mesh.rank() != 0) return;
  std::printf("%-18s %8s %8s %22s\n", cold ? "cold page cache" : "warm page cache", "seconds", "ratio",
              "MiB beyond the shard");
  for (Case& one : cases) {
    std::printf("  %-16s %8.3f %8.2f %22.0f\n", one.name.c_str(), one.median_seconds(),
                one.median_seconds() / cases.front().median_seconds(), one.extra_mebibytes);
  }
}

void measure(const std::vector<std::string>& arguments) {
  const std::int64_t bytes = (arguments.size() > 1 ? std::stoi(arguments[1]) : 2048) * mib;
  const int repeats = arguments.size() > 2 ? std::stoi(arguments[2]) : 5;
  if (bytes <= 0 || repeats <= 0) throw std::invalid_argument("MIB and REPEATS must be positive");
  const mc::Mesh mesh(MPI_COMM_WORLD, {{"x", -1}});
  const std::filesystem::path path = arguments[0];
  {
    StackShard shard(mesh, stacking_of(bytes, std::int64_t{2} * mesh.size()));
    shard.fill();
    mc::save(path, shard.state());
  }
  for (const bool cold : {false, true}) compare(mesh, path, bytes, repeats, cold);
  mesh.barrier("done");
  if (mesh.rank() == 0) std::filesystem::remove_all(path);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2 || argc > 4 || argv[1][0] == '-') {
    std::fputs("usage: meshckpt-restack-bench NEW_DIRECTORY [MIB=2048] [REPEATS=5]\n", stderr);
    return 2;
  }
  MPI_Init(&argc, &argv);
  try {
    measure({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
