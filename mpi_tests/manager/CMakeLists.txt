meshckpt_sources(sources ${CMAKE_CURRENT_SOURCE_DIR} policy run saving)
meshckpt_add_mpi_test(manager SOURCES ${sources} RANKS 1 3 4 ARGUMENTS --gtest_filter=-EightRanks.*)
meshckpt_add_run(manager.single-thread.np3 COMMAND manager_tests --thread-level=single --gtest_filter=-EightRanks.* RANKS 3)
meshckpt_add_run(manager.np8 COMMAND manager_tests --gtest_filter=EightRanks.* RANKS 8)
meshckpt_add_run_over_ucx(manager.ucx.np3 COMMAND manager_tests --gtest_filter=-EightRanks.* RANKS 3)

meshckpt_sources(local_sources local)
meshckpt_add_mpi_test(local SOURCES ${local_sources} support.cpp RANKS 4 LIBRARIES meshckpt_round_trips)
meshckpt_add_run(local.single-thread.np4 COMMAND local_tests --thread-level=single RANKS 4)
meshckpt_add_run_over_ucx(local.ucx.np4 TCP COMMAND local_tests RANKS 4)

meshckpt_add_program(whole_process_test process/whole_process_test.cpp)
foreach(level single multiple)
  meshckpt_add_run(manager.process.${level} COMMAND whole_process_test ${level} ${CMAKE_CURRENT_BINARY_DIR}/${level} RANKS 3)
endforeach()

meshckpt_add_mpi_test(train SOURCES train/kill_test.cpp)
target_compile_definitions(train_tests PRIVATE MPIEXEC="${MPIEXEC_EXECUTABLE}" TRAINER="$<TARGET_FILE:meshckpt-train>")
add_dependencies(train_tests meshckpt-train)
