# The property tests' machinery, which the tests of host and of device memory share.
find_package(rapidcheck REQUIRED)
add_library(meshckpt_round_trips STATIC generate.cpp held_tensor.cpp round_trips.cpp scenario.cpp)
target_link_libraries(meshckpt_round_trips PUBLIC meshckpt_harness PRIVATE rapidcheck)
meshckpt_set_warnings(meshckpt_round_trips)
