# `scripts/test format` reads what this writes.
meshckpt_add_program(write_format_samples write_samples.cpp)
