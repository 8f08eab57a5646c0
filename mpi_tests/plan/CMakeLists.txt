meshckpt_add_mpi_test(plan)
