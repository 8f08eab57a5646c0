#include "storage/write/collective_file.hpp"

#include "base/errors.hpp"

namespace meshckpt::internal {
namespace {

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

CollectiveFile::CollectiveFile(std::filesystem::path path, std::span<const int> members, MPI_Comm comm, int tag)
    : path_(std::move(path)), members_(communicator_of(members, comm, tag)) {}

bool CollectiveFile::can_open(const std::filesystem::path& directory) {
  constexpr std::size_t longest = 200;
  return directory.native().size() <= longest && directory.native().find(':') == std::string::npos;
}

template <class Open>
void CollectiveFile::open_on_all(hid_t& kept, Open open_one) {
  FirstFailure failure;
  hid_t opened = H5I_INVALID_HID;
  failure.attempt([&] { opened = open_one(); });
  if (least(failure.error() ? 0 : 1) == 1) {
    kept = opened;
  } else if (opened >= 0 && H5Iget_type(opened) == H5I_DATASET) {
    H5Dclose(opened);
  }
  if (const auto& error = failure.error()) throw Error(*error);
}

void CollectiveFile::open(const std::map<std::string, std::string>& hints, std::int64_t overlay, std::int64_t begin,
                          std::int64_t end) {
  begin_ = begin;
  end_ = end;
  const hdf5::Scope scope(path_.string(), ErrorCode::io);
  open_on_all(file_, [&] {
    const hdf5::Handle access = mpi_access(scope, *members_, hints);
    return scope.check(H5Fopen(path_.c_str(), H5F_ACC_RDWR, *access), "open it with MPI-IO");
  });
  if (file_ < 0) return;
  const auto address = static_cast<hobj_ref_t>(overlay);
  open_on_all(overlay_,
              [&] { return scope.check(H5Rdereference2(file_, H5P_DEFAULT, H5R_OBJECT, &address), "open a dataset"); });
}

void CollectiveFile::write(std::span<const Stretch> ranges, const std::byte* bytes) const {
  if (overlay_ < 0) return;
  const hdf5::Scope scope(path_.string(), ErrorCode::io);
  const hdf5::Handle in_file = hdf5::dataspace(scope, {end_ - begin_});
  const hdf5::Handle in_memory = hdf5::dataspace(scope, {std::max<std::int64_t>(total_bytes(ranges), 1)});
  scope.check(H5Sselect_none(*in_file), "select elements");
  if (ranges.empty()) scope.check(H5Sselect_none(*in_memory), "select elements");
  for (const Stretch& range : ranges) {
    const hsize_t start = range.begin - begin_;
    const hsize_t one = 1;
    const hsize_t length = range.bytes();
    scope.check(H5Sselect_hyperslab(*in_file, H5S_SELECT_OR, &start, nullptr, &one, &length), "select elements");
  }

  // The data is gathered already, and MPI-IO's own gathering can hang on a failed write or report it as a success.
  const hdf5::Handle transfer(scope.check(H5Pcreate(H5P_DATASET_XFER), "make a property list"));
  scope.check(H5Pset_dxpl_mpio(*transfer, H5FD_MPIO_COLLECTIVE), "make a property list");
  scope.check(H5Pset_dxpl_mpio_collective_opt(*transfer, H5FD_MPIO_INDIVIDUAL_IO), "make a property list");
  const std::byte nothing{};
  scope.check(H5Dwrite(overlay_, H5T_STD_U8LE, *in_memory, *in_file, *transfer, ranges.empty() ? &nothing : bytes),
              "write");
}

void CollectiveFile::close() {
  const hdf5::Scope scope(path_.string(), ErrorCode::io);
  FirstFailure failure;
  if (overlay_ >= 0) failure.always([&] { scope.check(H5Dclose(overlay_), "close it"); });
  if (file_ >= 0) failure.always([&] { scope.check(H5Fclose(file_), "close it"); });
  if (const auto& error = failure.error()) throw Error(*error);
}

std::int64_t CollectiveFile::least(std::int64_t number) const {
  call_mpi("MPI_Allreduce", MPI_Allreduce, MPI_IN_PLACE, &number, 1, MPI_INT64_T, MPI_MIN, *members_);
  return number;
}

}  // namespace meshckpt::internal
