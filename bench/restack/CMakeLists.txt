meshckpt_add_program(meshckpt-restack-bench main.cpp)
