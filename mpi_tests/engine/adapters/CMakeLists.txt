find_package(rapidcheck REQUIRED)

# What the tests of adapters in host and in device memory share.
add_library(meshckpt_adapter_models STATIC models.cpp random_change.cpp reference.cpp)
target_link_libraries(meshckpt_adapter_models PUBLIC meshckpt_harness)
meshckpt_set_warnings(meshckpt_adapter_models)

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
meshckpt_add_mpi_test(adapters SOURCES ${tests} RANKS 1 3 4 LIBRARIES meshckpt_adapter_models rapidcheck)
