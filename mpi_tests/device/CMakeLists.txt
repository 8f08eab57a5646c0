# One program, run on the double (label gpu-emulated) and on real hardware (label gpu, skipped without a GPU).
meshckpt_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
meshckpt_add_internal_program(device_tests ${sources} $<TARGET_OBJECTS:meshckpt_c_objects>)
target_link_libraries(device_tests PRIVATE meshckpt_harness meshckpt_adapter_models meshckpt_round_trips ${CMAKE_DL_LIBS})

meshckpt_add_run(device.no_gpu COMMAND device_tests --gtest_filter=WithoutGpu.* RANKS 2 LABELS device
                 ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
if(NOT TARGET meshckpt_cuda_headers)
  return()
endif()

add_dependencies(device_tests cuda_double)
set(on_double LABELS gpu-emulated ENVIRONMENT MESHCKPT_TEST_EMULATED=1
              LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/mpi_tests/cuda_double/lib:$ENV{LD_LIBRARY_PATH})
foreach(ranks 3 4)
  meshckpt_add_run(device.emulated.np${ranks} COMMAND device_tests --gtest_filter=-WithoutGpu.* RANKS ${ranks}
                   ${on_double})
  meshckpt_add_run(device.gpu.np${ranks} COMMAND device_tests --gtest_filter=-WithoutGpu.* RANKS ${ranks} LABELS gpu
                   TIMEOUT 1800)
  set_tests_properties(device.gpu.np${ranks} PROPERTIES SKIP_REGULAR_EXPRESSION "There is no GPU here")
endforeach()

meshckpt_add_run(device.emulated.one_queue COMMAND device_tests --gtest_filter=-WithoutGpu.* RANKS 4 ${on_double}
                 CUDA_DEVICE_MAX_CONNECTIONS=1)
meshckpt_add_run(device.emulated.many_twins COMMAND device_tests --gtest_filter=*AnyNumberOfTwins RANKS 20 ${on_double})
meshckpt_add_run(device.emulated.single_thread COMMAND device_tests --thread-level=single
                 --gtest_filter=*DeviceCheckpointer* RANKS 4 ${on_double})

# As Slurm's --gpus-per-task=1 leaves it: every rank has a device 0, and each is another GPU.
meshckpt_add_run(device.emulated.one_visible RANKS 4 ${on_double} COMMAND sh -c
                 [[CUDA_VISIBLE_DEVICES=${OMPI_COMM_WORLD_LOCAL_RANK:-$MPI_LOCALRANKID} exec "$0" "$1"]]
                 $<TARGET_FILE:device_tests> --gtest_filter=Placement.*:DeviceRoundTrip.*)

if(TARGET meshckpt_nccl_headers)
  meshckpt_add_run(device.emulated.lent_fails COMMAND device_tests --gtest_also_run_disabled_tests
                   --gtest_filter=*AFailedLentCommunicator* RANKS 4 ${on_double})
  meshckpt_add_run(device.emulated.deadline COMMAND device_tests --gtest_also_run_disabled_tests
                   --gtest_filter=*EndsTheJobAtTheDeadline RANKS 2 TIMEOUT 60 ${on_double})
  set_tests_properties(device.emulated.deadline PROPERTIES PASS_REGULAR_EXPRESSION "meshckpt.*gather and write")
endif()
