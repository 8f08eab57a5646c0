find_package(rapidcheck REQUIRED)
meshckpt_add_mpi_test(adapters RANKS 1 3 4 LIBRARIES rapidcheck)
