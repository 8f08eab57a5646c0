#include "storage/write/collective_writer.hpp"

#include "base/errors.hpp"
#include "storage/format/format.hpp"

namespace meshckpt::internal {
namespace {

/// Collective over `ranks` alone.
std::unique_ptr<Communicator> communicator_of(const RankSet& ranks, MPI_Comm comm, int tag) {
  const std::vector<int> members = ranks.ranks();
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group some = MPI_GROUP_NULL;
  MPI_Comm made = MPI_COMM_NULL;
  call_mpi("MPI_Comm_group", MPI_Comm_group, comm, &all);
  call_mpi("MPI_Group_incl", MPI_Group_incl, all, static_cast<int>(members.size()), members.data(), &some);
  const int result = MPI_Comm_create_group(comm, some, tag, &made);
  MPI_Group_free(&some);
  MPI_Group_free(&all);
  check_mpi(result, "MPI_Comm_create_group");
  return std::make_unique<Communicator>(made);
}

hdf5::Handle mpi_access(const hdf5::Scope& scope, MPI_Comm comm, const std::map<std::string, std::string>& hints) {
  hdf5::Handle access = hdf5::unlocked_access(scope);
  hdf5::use_checksummed_metadata(scope, *access);
  MPI_Info info = MPI_INFO_NULL;
  call_mpi("MPI_Info_create", MPI_Info_create, &info);
  // Otherwise ROMIO locks, reads and rewrites each range, and aborts the job on a file system without locks.
  MPI_Info_set(info, "romio_ds_write", "disable");
  for (const auto& [key, value] : hints) MPI_Info_set(info, key.c_str(), value.c_str());
  const herr_t result = H5Pset_fapl_mpio(*access, comm, info);
  MPI_Info_free(&info);
  scope.check(result, "choose MPI-IO");
  return access;
}

}  // namespace

CollectiveWriter::CollectiveWriter(const WritePlan& plan, std::filesystem::path directory, MPI_Comm comm,
                                   std::map<std::string, std::string> hints)
    : plan_(plan), directory_(std::move(directory)), comm_(comm), hints_(std::move(hints)) {}

bool CollectiveWriter::can_open(const std::filesystem::path& directory) {
  constexpr std::size_t longest = 200;
  return directory.native().size() <= longest && directory.native().find(':') == std::string::npos;
}

void CollectiveWriter::write(const Round& round, std::span<const std::byte> chunk) {
  const Unit& unit = plan_.plan.units[round.unit];
  const std::filesystem::path path = directory_ / format::file_name(unit.file);
  const hdf5::Scope scope(path.string(), ErrorCode::io);
  FirstFailure failure;
  if (!writers_) failure.always([&] { open_file(scope, unit, path); });
  if (file_ >= 0 && round.number == 0) failure.always([&] { open_dataset(scope, unit); });
  if (dataset_ >= 0) failure.always([&] { write_round(scope, round, chunk); });

  if (round.number + 1 == plan_.plan.round_counts[round.unit]) {
    const auto close = [&](hid_t& id, herr_t (*function)(hid_t)) {
      if (id >= 0) failure.always([&] { scope.check(function(std::exchange(id, H5I_INVALID_HID)), "close it"); });
    };
    close(dataset_, H5Dclose);
    if (ends_file(round.unit)) {
      close(file_, H5Fclose);
      writers_.reset();
    }
  }
  if (const auto& error = failure.error()) throw Error(*error);
}

void CollectiveWriter::open_file(const hdf5::Scope& scope, const Unit& unit, const std::filesystem::path& path) {
  constexpr int first_tag = 1000;  // Open MPI makes the communicator with messages of this tag on `comm_` itself
  writers_ =
      communicator_of(plan_.writers_of(unit), comm_, first_tag + static_cast<int>(plan_.layout.files[unit.file].group));
  FirstFailure failure;
  hid_t file = H5I_INVALID_HID;
  failure.attempt([&] {
    const hdf5::Handle access = mpi_access(scope, **writers_, hints_);
    file = scope.check(H5Fopen(path.c_str(), H5F_ACC_RDWR, *access), "open it with MPI-IO");
  });
  // A file that opened on some ranks only is left open there: its close would wait for the others.
  if (on_all_writers(!failure.error())) file_ = file;
  if (const auto& error = failure.error()) throw Error(*error);
}

void CollectiveWriter::open_dataset(const hdf5::Scope& scope, const Unit& unit) {
  const std::string& path = plan_.datasets[unit.tensors.front()];
  FirstFailure failure;
  hdf5::Handle dataset;
  failure.attempt(
      [&] { dataset = hdf5::Handle(scope.check(H5Dopen2(file_, path.c_str(), H5P_DEFAULT), "open a dataset")); });
  if (on_all_writers(!failure.error())) dataset_ = dataset.release();
  if (const auto& error = failure.error()) throw Error(*error);
}

void CollectiveWriter::write_round(const hdf5::Scope& scope, const Round& round,
                                   std::span<const std::byte> chunk) const {
  const PlanTensor& tensor = plan_.plan.tensors[plan_.plan.units[round.unit].tensors.front()];
  const std::int64_t begin = chunk.empty() ? 0 : round.spans.front().begin / tensor.element_bytes();
  const std::int64_t count = std::ssize(chunk) / tensor.element_bytes();
  const hdf5::Handle in_file = hdf5::dataspace(scope, tensor.shape);
  hdf5::select_flat_range(scope, *in_file, tensor.shape, begin, begin + count);
  const hdf5::Handle in_memory = hdf5::dataspace(scope, {std::max<std::int64_t>(count, 1)});
  if (count == 0) scope.check(H5Sselect_none(*in_memory), "select elements");

  // The data is gathered already, and MPI-IO's own gathering can hang on a failed write or report it as a success.
  const hdf5::Handle transfer(scope.check(H5Pcreate(H5P_DATASET_XFER), "make a property list"));
  scope.check(H5Pset_dxpl_mpio(*transfer, H5FD_MPIO_COLLECTIVE), "make a property list");
  scope.check(H5Pset_dxpl_mpio_collective_opt(*transfer, H5FD_MPIO_INDIVIDUAL_IO), "make a property list");
  const hdf5::Handle type(scope.check(H5Dget_type(dataset_), "read a dataset's type"));
  const std::byte nothing{};
  scope.check(H5Dwrite(dataset_, *type, *in_memory, *in_file, *transfer, count == 0 ? &nothing : chunk.data()),
              fmt::format("write {}", tensor.name));
}

bool CollectiveWriter::on_all_writers(bool holds) const {
  int all = holds ? 1 : 0;
  call_mpi("MPI_Allreduce", MPI_Allreduce, MPI_IN_PLACE, &all, 1, MPI_INT, MPI_MIN, **writers_);
  return all != 0;
}

bool CollectiveWriter::ends_file(std::size_t unit) const {
  const std::vector<Unit>& units = plan_.plan.units;
  for (std::size_t next = unit + 1; next < units.size() && units[next].file == units[unit].file; ++next) {
    if (!units[next].packed) return false;
  }
  return true;
}

}  // namespace meshckpt::internal
