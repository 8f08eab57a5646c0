# A user's project, which `scripts/test package` builds against the installed library.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(meshckpt 0.1 REQUIRED)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion -Werror)
# CMake would otherwise call the headers a system's, and hide their warnings.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)

add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE meshckpt::meshckpt)

get_target_property(include_folder meshckpt::meshckpt INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB headers ${include_folder}/meshckpt/*.hpp)
foreach(header ${headers})
  cmake_path(GET header FILENAME name)
  file(GENERATE OUTPUT ${name}.cpp CONTENT "#include <meshckpt/${name}>\n")
  list(APPEND sources ${name}.cpp)
endforeach()
add_library(each_header_alone OBJECT ${sources})
target_link_libraries(each_header_alone PRIVATE meshckpt::meshckpt)
