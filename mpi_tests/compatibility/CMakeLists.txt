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

meshckpt_add_program(api_3 api_3.cpp)
meshckpt_add_program(api_4 api_4.cpp)
meshckpt_add_program(api_5 api_5.cpp)
meshckpt_add_c_program(c_api_1 c_api_1.c)
foreach(program api_3 api_4 api_5 c_api_1)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${program}_work)
  file(MAKE_DIRECTORY ${folder})
  add_test(NAME compatibility.${program}.clear COMMAND ${CMAKE_COMMAND} -E rm -rf ${folder}/run ${folder}/single)
  meshckpt_add_run(compatibility.${program} COMMAND ${program} RANKS 2)
  set_tests_properties(compatibility.${program}.clear PROPERTIES FIXTURES_SETUP ${program})
  set_tests_properties(compatibility.${program} PROPERTIES FIXTURES_REQUIRED ${program} WORKING_DIRECTORY ${folder})
endforeach()
