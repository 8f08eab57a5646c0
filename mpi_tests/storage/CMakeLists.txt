meshckpt_sources(sources format posix sources)
# Direct I/O needs a disk, and /tmp may be in memory.
meshckpt_add_mpi_test(storage SOURCES ${sources} read/bulk_reader_test.cpp
                      ENVIRONMENT TMPDIR=${CMAKE_CURRENT_BINARY_DIR})
meshckpt_add_mpi_test(reader SOURCES read/reader_test.cpp RANKS 3)
