set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS layers.txt)
file(STRINGS layers.txt layers REGEX "^[a-z]")
list(FILTER layers EXCLUDE REGEX "^cli")
meshckpt_sources(sources ${layers})
add_library(meshckpt SHARED ${sources})
add_library(meshckpt::meshckpt ALIAS meshckpt)
set_target_properties(meshckpt PROPERTIES VERSION ${PROJECT_VERSION}
                                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
meshckpt_set_warnings(meshckpt)
target_compile_features(meshckpt PUBLIC cxx_std_20)
target_compile_definitions(meshckpt PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_compile_options(meshckpt PRIVATE -fno-semantic-interposition)
target_include_directories(meshckpt PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# What code that includes the headers under src/ needs: the library itself, the command, tests and the benchmark.
add_library(meshckpt_internals INTERFACE)
target_include_directories(meshckpt_internals INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(meshckpt_internals INTERFACE HDF5::HDF5 fmt::fmt nlohmann_json::nlohmann_json meshckpt_xxhash
                                                   Threads::Threads)
target_link_libraries(meshckpt PUBLIC MPI::MPI_CXX PRIVATE $<BUILD_INTERFACE:meshckpt_internals>)

meshckpt_add_folders(device cli)
