meshckpt_sources(sources ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/planning)
meshckpt_add_program(meshckpt-bench ${sources})
target_link_libraries(meshckpt-bench PRIVATE meshckpt_internals)
install(TARGETS meshckpt-bench)

meshckpt_add_folders(restack)
