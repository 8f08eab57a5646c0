meshckpt_add_mpi_test(base LABELS unit)
