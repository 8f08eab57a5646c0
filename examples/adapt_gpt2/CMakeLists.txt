meshckpt_add_program(meshckpt-adapt-gpt2 main.cpp)
