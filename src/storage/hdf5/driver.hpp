#pragma once

#include <cstdint>
#include <limits>

#include "storage/hdf5/hdf5.hpp"

namespace meshckpt::internal::hdf5 {

/// The file driver whose calls are the static members of `Driver`. `extras` has the calls that not every driver needs.
/// `number` is from the range that HDF5 leaves to drivers that no file refers to.
template <class Driver>
hid_t registered_driver(const Scope& scope, const char* name, [[maybe_unused]] int number, H5FD_class_t extras = {}) {
  // HDF5 still reads a driver's description after its last file has let go of it, so it stays registered.
  static hid_t id = H5I_INVALID_HID;
  if (H5Iget_type(id) == H5I_VFL) return id;
  H5FD_class_t& driver = extras;
#if H5_VERSION_GE(1, 13, 2)
  driver.version = H5FD_CLASS_VERSION;
  driver.value = number;
#endif
  driver.name = name;
  driver.maxaddr = std::numeric_limits<std::int64_t>::max();
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.open = Driver::open;
  driver.close = Driver::close;
  driver.query = Driver::query;
  driver.get_eoa = Driver::get_eoa;
  driver.set_eoa = Driver::set_eoa;
  driver.get_eof = Driver::get_eof;
  driver.read = Driver::read;
  driver.write = Driver::write;
  return id = scope.check(H5FDregister(&driver), "register a file driver");
}

}  // namespace meshckpt::internal::hdf5
