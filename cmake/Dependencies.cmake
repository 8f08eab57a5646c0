set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

set(HDF5_PREFER_PARALLEL ON)
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
# The header is asked, because what find_package reports depends on how HDF5 was built and found.
try_compile(hdf5_is_parallel SOURCE_FROM_CONTENT parallel.cpp [[
#include <H5pubconf.h>
int main() { return H5_HAVE_PARALLEL; }
]] LINK_LIBRARIES HDF5::HDF5 MPI::MPI_CXX NO_CACHE)
if(NOT hdf5_is_parallel)
  message(FATAL_ERROR "meshckpt needs parallel HDF5, but the HDF5 ${HDF5_VERSION} in ${HDF5_INCLUDE_DIRS} is serial.\n"
                      "Load a module of HDF5 that is built with your MPI, or install libhdf5-openmpi-dev. Then run CMake "
                      "again with --fresh, and with -DHDF5_ROOT=PREFIX if it still picks this one.")
endif()

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
add_library(meshckpt_xxhash INTERFACE)
target_include_directories(meshckpt_xxhash SYSTEM INTERFACE ${XXHASH_INCLUDE_DIR})
target_link_libraries(meshckpt_xxhash INTERFACE ${XXHASH_LIBRARY})

include(CheckSymbolExists)
block()
  set(CMAKE_REQUIRED_INCLUDES ${XXHASH_INCLUDE_DIR})
  set(CMAKE_REQUIRED_LIBRARIES ${XXHASH_LIBRARY})
  check_symbol_exists(XXH3_64bits_dispatch xxh_x86dispatch.h MESHCKPT_XXHASH_DISPATCH)
endblock()
if(MESHCKPT_XXHASH_DISPATCH)
  target_compile_definitions(meshckpt_xxhash INTERFACE MESHCKPT_XXHASH_DISPATCH)
endif()
