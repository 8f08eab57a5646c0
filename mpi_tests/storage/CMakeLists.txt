meshckpt_sources(sources format sources)
meshckpt_add_mpi_test(storage SOURCES ${sources} read/bulk_reader_test.cpp)
meshckpt_add_mpi_test(reader SOURCES read/reader_test.cpp RANKS 3)
