find_package(CLI11 2.1 REQUIRED)

meshckpt_sources(sources ${CMAKE_CURRENT_SOURCE_DIR} *)
meshckpt_add_internal_program(meshckpt_cli ${sources})
target_link_libraries(meshckpt_cli PRIVATE CLI11::CLI11)
target_compile_definitions(meshckpt_cli PRIVATE MESHCKPT_RELEASE="${PROJECT_VERSION}")
set_target_properties(meshckpt_cli PROPERTIES OUTPUT_NAME meshckpt)
# Apart, since CLI11 is slow to compile.
set_source_files_properties(arguments.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
install(TARGETS meshckpt_cli)
