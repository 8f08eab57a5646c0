meshckpt_add_mpi_test(geometry LABELS unit)
