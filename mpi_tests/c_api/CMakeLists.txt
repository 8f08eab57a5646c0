meshckpt_add_mpi_test(c_api RANKS 1 3)
target_sources(c_api_tests PRIVATE $<TARGET_OBJECTS:meshckpt_c_objects>)
