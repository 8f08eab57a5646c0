meshckpt_sources(sources ${CMAKE_CURRENT_SOURCE_DIR} io local meters planning workload)
meshckpt_add_internal_program(meshckpt-bench ${sources})
target_include_directories(meshckpt-bench PRIVATE ${PROJECT_SOURCE_DIR})
install(TARGETS meshckpt-bench)

meshckpt_add_folders(restack)
