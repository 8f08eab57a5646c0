option(MESHCKPT_LIBFUZZER "Build the fuzzer, which needs Clang" OFF)

meshckpt_add_mpi_test(fuzz SOURCES cases_test.cpp targets.cpp)
target_compile_definitions(fuzz_tests PRIVATE MESHCKPT_FUZZ_CASES="${CMAKE_CURRENT_SOURCE_DIR}/cases")

if(MESHCKPT_LIBFUZZER)
  meshckpt_add_internal_program(fuzzer fuzzer.cpp targets.cpp)
  target_include_directories(fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/mpi_tests)
  target_link_libraries(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
