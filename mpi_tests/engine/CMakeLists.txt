meshckpt_add_folders(adapters)

meshckpt_sources(sources ${CMAKE_CURRENT_SOURCE_DIR} restore save verify)
meshckpt_add_mpi_test(engine SOURCES ${sources} RANKS 1 3 4 LABELS engine LIBRARIES meshckpt_round_trips)
meshckpt_add_run(engine.listers.np7 COMMAND engine_tests --gtest_filter=*SeveralListers* RANKS 7 LABELS engine)

# The library must work for a program that calls plain MPI_Init.
meshckpt_add_run(engine.single_thread COMMAND engine_tests --thread-level=single --gtest_filter=*Writers*:Entries.*
                 RANKS 3 LABELS engine)
