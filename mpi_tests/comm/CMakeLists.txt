meshckpt_add_mpi_test(comm RANKS 1 3 4 ARGUMENTS --gtest_filter=-OverUcx.*)
meshckpt_add_run_over_ucx(comm.ucx.np5 TCP COMMAND comm_tests RANKS 5)
