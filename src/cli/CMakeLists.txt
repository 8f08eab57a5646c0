find_package(CLI11 2.1 REQUIRED)

# All but main, since the Python package runs the command too.
meshckpt_sources(sources ${CMAKE_CURRENT_SOURCE_DIR} *)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(meshckpt_command STATIC ${sources})
set_target_properties(meshckpt_command PROPERTIES POSITION_INDEPENDENT_CODE ON)
meshckpt_set_warnings(meshckpt_command)
target_link_libraries(meshckpt_command PUBLIC meshckpt_internals PRIVATE CLI11::CLI11)
target_compile_options(meshckpt_command PRIVATE -fno-semantic-interposition)
target_compile_definitions(meshckpt_command PRIVATE MESHCKPT_RELEASE="${PROJECT_VERSION}")
# Apart, since CLI11 is slow to compile.
set_source_files_properties(arguments.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

meshckpt_add_internal_program(meshckpt_cli main.cpp)
target_link_libraries(meshckpt_cli PRIVATE meshckpt_command)
set_target_properties(meshckpt_cli PROPERTIES OUTPUT_NAME meshckpt)
install(TARGETS meshckpt_cli)
