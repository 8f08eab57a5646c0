file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/mpi-environment.txt MESHCKPT_MPI_TEST_ENVIRONMENT REGEX "^[A-Z]")

# Adds the ctest entry `name`, which runs COMMAND on RANKS ranks, or without a launcher if RANKS is not given.
# COMMAND may start with the name of a target.
#
#   meshckpt_add_run(name COMMAND program argument... [RANKS n] [LABELS ...] [ENVIRONMENT A=b ...] [TIMEOUT seconds])
function(meshckpt_add_run name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "RANKS;TIMEOUT" "COMMAND;LABELS;ENVIRONMENT")
  list(POP_FRONT arg_COMMAND program)
  if(TARGET ${program})
    set(program $<TARGET_FILE:${program}>)
  endif()
  if(arg_RANKS)
    set(program ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${arg_RANKS} ${MPIEXEC_PREFLAGS} ${program}
                ${MPIEXEC_POSTFLAGS})
  else()
    set(arg_RANKS 1)
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 600)
  endif()
  list(PREPEND arg_ENVIRONMENT ${MESHCKPT_MPI_TEST_ENVIRONMENT})
  add_test(NAME ${name} COMMAND ${program} ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" ENVIRONMENT "${arg_ENVIRONMENT}"
                                          PROCESSORS ${arg_RANKS} TIMEOUT ${arg_TIMEOUT})
endfunction()

# Builds the GoogleTest program `name_tests` on the harness, and adds the ctest entry `name.npN` for each N of RANKS.
# Without RANKS the entry is `name`, and MPI is not started. Without SOURCES, all of the current folder's are used.
#
#   meshckpt_add_mpi_test(name [SOURCES ...] [RANKS 1 3 4] [LABELS ...] [LIBRARIES ...] [ENVIRONMENT A=b ...]
#                         [ARGUMENTS ...] [TIMEOUT seconds])
function(meshckpt_add_mpi_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT" "SOURCES;RANKS;LABELS;LIBRARIES;ENVIRONMENT;ARGUMENTS")
  if(NOT arg_SOURCES)
    meshckpt_sources(arg_SOURCES ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  meshckpt_add_internal_program(${name}_tests ${arg_SOURCES})
  target_link_libraries(${name}_tests PRIVATE meshckpt_harness ${arg_LIBRARIES})

  set(properties LABELS ${arg_LABELS} ENVIRONMENT ${arg_ENVIRONMENT} TIMEOUT ${arg_TIMEOUT})
  if(NOT arg_RANKS)
    meshckpt_add_run(${name} COMMAND ${name}_tests --thread-level=none ${arg_ARGUMENTS} ${properties})
  endif()
  foreach(ranks ${arg_RANKS})
    meshckpt_add_run(${name}.np${ranks} COMMAND ${name}_tests ${arg_ARGUMENTS} RANKS ${ranks} ${properties})
  endforeach()
endfunction()

# Adds the ctest entry `name`, which runs a test program with its meshes over UCX, if that is there. With TCP, the
# messages go through the loopback interface, as between hosts.
#
#   meshckpt_add_run_over_ucx(name [TCP] COMMAND program argument... RANKS n)
function(meshckpt_add_run_over_ucx name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "TCP" "" "")
  if(TARGET meshckpt_ucx)
    if(arg_TCP)
      set(network UCX_NET_DEVICES=lo UCX_TLS=tcp)
    endif()
    meshckpt_add_run(${name} ${arg_UNPARSED_ARGUMENTS} ENVIRONMENT MESHCKPT_TEST_UCX=$<TARGET_FILE:meshckpt_ucx> ${network})
  endif()
endfunction()
