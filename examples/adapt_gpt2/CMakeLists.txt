meshckpt_add_program(adapt_gpt2 main.cpp)
