# A user's project that knows no C++.
cmake_minimum_required(VERSION 3.25)
project(c_consumer LANGUAGES C)

find_package(meshckpt 0.2 REQUIRED)
add_executable(heat ../../../examples/heat/heat.c)
target_link_libraries(heat PRIVATE meshckpt::c)
