meshckpt_add_c_program(meshckpt-heat heat.c)
