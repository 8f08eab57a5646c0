find_package(CLI11 2.1 REQUIRED)

# All but the command line, so that tests can link it too.
meshckpt_sources(sources ${CMAKE_CURRENT_SOURCE_DIR} *)
list(FILTER sources EXCLUDE REGEX "/(main|arguments)\\.cpp$")
add_library(meshckpt_commands STATIC ${sources})
meshckpt_set_warnings(meshckpt_commands)
target_link_libraries(meshckpt_commands PUBLIC meshckpt::meshckpt meshckpt_internals)
target_compile_definitions(meshckpt_commands PRIVATE MESHCKPT_RELEASE="${PROJECT_VERSION}")

meshckpt_add_program(meshckpt_cli main.cpp arguments.cpp)
target_link_libraries(meshckpt_cli PRIVATE meshckpt_commands CLI11::CLI11)
set_target_properties(meshckpt_cli PROPERTIES OUTPUT_NAME meshckpt)
install(TARGETS meshckpt_cli)
