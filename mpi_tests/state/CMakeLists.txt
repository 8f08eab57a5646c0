meshckpt_add_mpi_test(state RANKS 1 4 LABELS unit)
