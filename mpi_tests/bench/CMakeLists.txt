# The benchmarks run on tiny models. What they report is checked, but never a time.
set(launcher ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 ${MPIEXEC_PREFLAGS})
list(JOIN launcher " " launcher)
foreach(check one_case many_cases planning restacking tuning)
  meshckpt_add_run(bench.${check} LABELS bench
                   COMMAND ${CMAKE_COMMAND} -DCHECK=${check} -DLAUNCHER=${launcher}
                           -DBIN=$<TARGET_FILE_DIR:meshckpt-bench> -DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/${check}
                           -P ${CMAKE_CURRENT_SOURCE_DIR}/checks.cmake)
endforeach()

meshckpt_add_mpi_test(duel)
target_include_directories(duel_tests PRIVATE ${PROJECT_SOURCE_DIR})
