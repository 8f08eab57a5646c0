meshckpt_add_mpi_test(sources SOURCES safetensors_format_test.cpp safetensors_source_test.cpp)
meshckpt_add_mpi_test(reader SOURCES reader_test.cpp RANKS 3)
