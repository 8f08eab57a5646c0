# What a later release must pass with these sources and run_1/ unedited. They use nothing but the public headers.
meshckpt_add_program(format_1 format_1.cpp)
meshckpt_add_program(api_1 api_1.cpp)
foreach(ranks 1 4)
  meshckpt_add_run(compatibility.format.np${ranks} COMMAND format_1 check ${CMAKE_CURRENT_SOURCE_DIR}/run_1 RANKS ${ranks})
endforeach()
meshckpt_add_run(compatibility.api COMMAND api_1 ${CMAKE_CURRENT_BINARY_DIR}/scratch RANKS 2)

meshckpt_add_program(api_2 api_2.cpp)
meshckpt_add_run(compatibility.api_2 RANKS 2 COMMAND api_2 ${CMAKE_CURRENT_SOURCE_DIR}/run_1/step_00000042
                 ${CMAKE_CURRENT_BINARY_DIR}/damaged)
