# Programs that link the shim find its functions before the C library's, as if it were in LD_PRELOAD.
add_library(meshckpt_fault_shim SHARED shim/calls.cpp shim/shim.cpp)
target_include_directories(meshckpt_fault_shim PUBLIC ${PROJECT_SOURCE_DIR}/mpi_tests)
target_link_libraries(meshckpt_fault_shim PRIVATE ${CMAKE_DL_LIBS})
meshckpt_set_warnings(meshckpt_fault_shim)

# scripts/suites/faults runs it.
meshckpt_add_internal_program(fault_job job/main.cpp job/scenarios.cpp)
target_link_libraries(fault_job PRIVATE meshckpt_fault_shim meshckpt_harness)

meshckpt_add_mpi_test(faults RANKS 3 LIBRARIES meshckpt_fault_shim)
