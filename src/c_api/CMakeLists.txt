# A library of its own, since its ABI is stable and that of the C++ API is not. It uses only the public C++ API.
meshckpt_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(meshckpt_c_objects OBJECT ${sources})
set_target_properties(meshckpt_c_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
meshckpt_set_warnings(meshckpt_c_objects)
target_include_directories(meshckpt_c_objects PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(meshckpt_c_objects PRIVATE meshckpt)

add_library(meshckpt_c SHARED $<TARGET_OBJECTS:meshckpt_c_objects>)
add_library(meshckpt::c ALIAS meshckpt_c)
set_target_properties(meshckpt_c PROPERTIES EXPORT_NAME c SOVERSION 1 LINKER_LANGUAGE CXX
                                            LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_property(TARGET meshckpt_c APPEND PROPERTY INSTALL_RPATH $ORIGIN)
target_link_options(meshckpt_c PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Not MPI::MPI_C, which could be found in another MPI than the one that MPI_CXX_COMPILER names.
target_link_libraries(meshckpt_c PRIVATE meshckpt INTERFACE $<BUILD_INTERFACE:MPI::MPI_CXX>)
target_compile_definitions(meshckpt_c INTERFACE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_include_directories(meshckpt_c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
