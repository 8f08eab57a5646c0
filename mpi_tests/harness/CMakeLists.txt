add_library(meshckpt_harness STATIC errors.cpp files.cpp main.cpp tensors.cpp world.cpp)
target_include_directories(meshckpt_harness PUBLIC ${PROJECT_SOURCE_DIR}/mpi_tests)
target_link_libraries(meshckpt_harness PUBLIC meshckpt::meshckpt meshckpt_internals GTest::gtest)
meshckpt_set_warnings(meshckpt_harness)

# Apart, so that a program with a main of its own can use the rest.
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
