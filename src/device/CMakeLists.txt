include(${PROJECT_SOURCE_DIR}/cmake/Cuda.cmake)

# Only gpu.cpp and nccl.cpp differ between builds with and without CUDA, so a compiler cache serves all other files.
set_source_files_properties(gpu.cpp nccl.cpp TARGET_DIRECTORY meshckpt_internals
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Compiles `source` against `ARGN`'s headers, and tells it in `definition` where to look last for `library`.
function(meshckpt_bind_source source definition library)
  cmake_path(GET library PARENT_PATH folder)
  # As -isystem, but not for the compiler's own folders, whose order that would break.
  set(includes ${ARGN})
  list(REMOVE_ITEM includes ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM includes PREPEND -isystem)
  set_source_files_properties(${source} TARGET_DIRECTORY meshckpt_internals PROPERTIES
                              COMPILE_DEFINITIONS "${definition}=\"${folder}\"" COMPILE_OPTIONS "${includes}")
endfunction()

if(TARGET meshckpt_cuda_headers)
  meshckpt_bind_source(gpu.cpp MESHCKPT_CUDA_FOLDER "${CUDA_cudart_LIBRARY}" ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(TARGET meshckpt_nccl_headers)
  meshckpt_bind_source(nccl.cpp MESHCKPT_NCCL_FOLDER "${NCCL_LIBRARY}" ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
endif()
