# The extension meshckpt._core. `pip install` builds it through pyproject.toml. To work on it, configure with
# -DMESHCKPT_PYTHON=ON -DPython_EXECUTABLE=..., and put BUILD/python on PYTHONPATH.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/meshckpt)
meshckpt_sources(sources bindings)
nanobind_add_module(meshckpt_python NB_STATIC NB_DOMAIN meshckpt NB_SUPPRESS_WARNINGS ${sources})
# The library and the command are linked in, so that both read the formats that are written in Python.
target_link_libraries(meshckpt_python PRIVATE meshckpt_command)
target_link_options(meshckpt_python PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(meshckpt_python PRIVATE MESHCKPT_PACKAGE_VERSION="${PROJECT_VERSION}")
meshckpt_set_warnings(meshckpt_python)
set_target_properties(meshckpt_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD ON)

if(TARGET meshckpt_ucx)
  set_target_properties(meshckpt_ucx PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  add_dependencies(meshckpt_python meshckpt_ucx)
  set(plugins meshckpt_ucx)
endif()

# The release of the C++ runtime that the extension needs, for _process/cxx_runtime.py.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6 OUTPUT_VARIABLE runtime
                OUTPUT_STRIP_TRAILING_WHITESPACE)
file(REAL_PATH ${runtime} runtime)
cmake_path(GET runtime FILENAME runtime)
file(WRITE ${package}/cxx_runtime.txt ${runtime})

if(SKBUILD)
  install(FILES ${package}/cxx_runtime.txt DESTINATION meshckpt COMPONENT python)
  # MPI and HDF5 stay the system's, and are found where the build found them.
  install(TARGETS meshckpt_python ${plugins} LIBRARY DESTINATION meshckpt COMPONENT python)
else()
  file(GLOB modules CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/meshckpt meshckpt/*)
  file(MAKE_DIRECTORY ${package})
  list(REMOVE_ITEM modules __pycache__)
  foreach(module ${modules})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/meshckpt/${module} ${package}/${module} SYMBOLIC)
  endforeach()
endif()
