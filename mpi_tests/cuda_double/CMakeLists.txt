# A test double of the CUDA runtime, the driver and NCCL. It is never installed. With its folder in LD_LIBRARY_PATH, a
# program loads it in place of the real libraries.
if(NOT TARGET meshckpt_cuda_headers)
  return()
endif()

add_library(cuda_double SHARED cuda_api.cpp machine.cpp)
target_link_libraries(cuda_double PRIVATE meshckpt_cuda_headers Threads::Threads)
set(sonames libcuda.so.1 libcudart.so.${MESHCKPT_CUDA_MAJOR})
if(TARGET meshckpt_nccl_headers)
  target_sources(cuda_double PRIVATE communicator.cpp nccl_api.cpp)
  target_link_libraries(cuda_double PRIVATE meshckpt_nccl_headers rt)
  list(APPEND sonames libnccl.so.2)
endif()
meshckpt_set_warnings(cuda_double)
target_include_directories(cuda_double PUBLIC ${PROJECT_SOURCE_DIR}/mpi_tests)
set_target_properties(cuda_double PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
foreach(soname ${sonames})
  add_custom_command(TARGET cuda_double POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
                     $<TARGET_FILE_NAME:cuda_double> ${CMAKE_CURRENT_BINARY_DIR}/lib/${soname})
endforeach()

if(TARGET meshckpt_nccl_headers)
  meshckpt_add_mpi_test(cuda_double SOURCES double_test.cpp RANKS 2 LABELS gpu-emulated
                        LIBRARIES cuda_double meshckpt_nccl_headers)
endif()
