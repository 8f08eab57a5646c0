add_library(meshckpt_harness STATIC errors.cpp files.cpp main.cpp meshes.cpp tensors.cpp world.cpp)
target_include_directories(meshckpt_harness PUBLIC ${PROJECT_SOURCE_DIR}/mpi_tests)
target_link_libraries(meshckpt_harness PUBLIC meshckpt_internals GTest::gtest)
meshckpt_set_warnings(meshckpt_harness)
if(TARGET meshckpt_ucx)
  add_dependencies(meshckpt_harness meshckpt_ucx)
endif()

# Apart, so that a program with a main of its own can use the rest.
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

meshckpt_add_internal_program(failing_on_purpose failing_test.cpp)
target_link_libraries(failing_on_purpose PRIVATE meshckpt_harness)
meshckpt_add_run(harness.gathers_failures COMMAND failing_on_purpose --gtest_filter=*Fails RANKS 3 LABELS unit)
meshckpt_add_run(harness.never_hangs COMMAND failing_on_purpose --gtest_filter=*Waiting RANKS 3 LABELS unit
                 ENVIRONMENT MESHCKPT_TEST_PATIENCE=1 TIMEOUT 60)
set_tests_properties(harness.gathers_failures PROPERTIES PASS_REGULAR_EXPRESSION "on rank 2:.*two alone.*1 FAILED TEST")
set_tests_properties(harness.never_hangs PROPERTIES PASS_REGULAR_EXPRESSION "rank 2 has left the test.*two alone")

set(lacking COMMAND failing_on_purpose --thread-level=none --gtest_filter=Skipping.* LABELS unit)
meshckpt_add_run(harness.says_what_it_skips ${lacking} ENVIRONMENT MESHCKPT_CI=)
meshckpt_add_run(harness.never_skips_in_ci ${lacking} ENVIRONMENT MESHCKPT_CI=1)
set_tests_properties(harness.says_what_it_skips PROPERTIES PASS_REGULAR_EXPRESSION "lacks a tape drive.*SKIPPED")
set_tests_properties(harness.never_skips_in_ci PROPERTIES PASS_REGULAR_EXPRESSION "lacks a tape drive.*1 FAILED TEST")
