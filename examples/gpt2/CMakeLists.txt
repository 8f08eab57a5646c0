meshckpt_add_program(meshckpt-gpt2 main.cpp)
