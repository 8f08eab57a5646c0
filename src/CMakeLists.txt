set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS layers.txt)
file(STRINGS layers.txt layers REGEX "^[a-z]")
list(FILTER layers EXCLUDE REGEX "^(ucx|c_api|cli)")
meshckpt_sources(sources ${layers})
# Its way to include xxHash would reach the files after it.
set_source_files_properties(base/running_checksum.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# All of the library, for our own programs that include headers under src/. It is not installed, and a program links
# either this or the shared library, never both.
add_library(meshckpt_internals STATIC ${sources})
set_target_properties(meshckpt_internals PROPERTIES POSITION_INDEPENDENT_CODE ON)
meshckpt_set_warnings(meshckpt_internals)
target_compile_options(meshckpt_internals PRIVATE -fno-semantic-interposition)
target_include_directories(meshckpt_internals PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
set(dependencies HDF5::HDF5 fmt::fmt nlohmann_json::nlohmann_json meshckpt_xxhash Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(meshckpt_internals PUBLIC ${dependencies})

# The same objects, with only the public API exported.
add_library(meshckpt SHARED $<TARGET_OBJECTS:meshckpt_internals>)
add_library(meshckpt::meshckpt ALIAS meshckpt)
add_dependencies(meshckpt meshckpt_internals)
set_target_properties(meshckpt PROPERTIES VERSION ${PROJECT_VERSION} LINKER_LANGUAGE CXX
                                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                                          LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(meshckpt PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(meshckpt PRIVATE "$<BUILD_INTERFACE:${dependencies}>")

foreach(library meshckpt meshckpt_internals)
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_compile_definitions(${library} PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PUBLIC MPI::MPI_CXX)
endforeach()

meshckpt_add_folders(device ucx c_api cli)
