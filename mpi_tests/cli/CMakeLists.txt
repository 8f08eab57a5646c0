# One rank makes the checkpoints, and runs the command as a user would: by itself, or under a launcher of its own.
meshckpt_sources(sources ${CMAKE_CURRENT_SOURCE_DIR} *)
meshckpt_add_mpi_test(cli SOURCES ${sources} RANKS 1)
add_dependencies(cli_tests meshckpt_cli)

set(launcher env ${MESHCKPT_MPI_TEST_ENVIRONMENT} ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 ${MPIEXEC_PREFLAGS})
list(JOIN launcher [[","]] launcher)
target_compile_definitions(cli_tests PRIVATE MESHCKPT_COMMAND="$<TARGET_FILE:meshckpt_cli>"
                                             MESHCKPT_LAUNCHER="${launcher}")
