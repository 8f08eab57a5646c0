meshckpt_add_mpi_test(comm RANKS 1 3 4)
