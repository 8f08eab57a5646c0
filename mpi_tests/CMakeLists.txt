find_package(GTest REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/Testing.cmake)

# Tests spend their time in the library, so optimising them would only slow the build.
add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-O0>)

meshckpt_add_subfolders()
