add_library(meshckpt_harness STATIC errors.cpp files.cpp main.cpp tensors.cpp world.cpp)
target_include_directories(meshckpt_harness PUBLIC ${PROJECT_SOURCE_DIR}/mpi_tests)
target_link_libraries(meshckpt_harness PUBLIC meshckpt::meshckpt meshckpt_internals GTest::gtest)
meshckpt_set_warnings(meshckpt_harness)
