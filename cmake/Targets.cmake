function(meshckpt_set_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                                           $<$<BOOL:${MESHCKPT_WERROR}>:-Werror>)
  # GCC 12 wrongly sees overlapping copies inside std::string's operator+.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
    target_compile_options(${target} PRIVATE -Wno-restrict)
  endif()
endfunction()

# Sets `variable` to the C++ sources of the given folders, which may be patterns.
function(meshckpt_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# A program in build/bin that uses the shared library, as a user's does.
function(meshckpt_add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE meshckpt::meshckpt)
  meshckpt_set_warnings(${name})
endfunction()

# The same in C99.
function(meshckpt_add_c_program name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF UNITY_BUILD OFF)
  target_link_libraries(${name} PRIVATE meshckpt::c)
  meshckpt_set_warnings(${name})
endfunction()

# A program in build/bin that includes headers under src/, and so has the library linked into it.
function(meshckpt_add_internal_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE meshckpt_internals)
  meshckpt_set_warnings(${name})
endfunction()

# Adds those of the given folders that have a CMakeLists.txt.
macro(meshckpt_add_folders)
  foreach(folder ${ARGN})
    file(GLOB folder_lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    if(folder_lists)
      add_subdirectory(${folder})
    endif()
  endforeach()
endmacro()

# Adds every sub-folder of the current one that has a CMakeLists.txt.
macro(meshckpt_add_subfolders)
  file(GLOB subfolder_lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
  foreach(subfolder_list ${subfolder_lists})
    get_filename_component(subfolder ${subfolder_list} DIRECTORY)
    add_subdirectory(${subfolder})
  endforeach()
endmacro()

# Makes a unity build compile each layer of each target under `directory` as one file, with its sub-folders.
function(meshckpt_unite_by_folder directory)
  get_property(targets DIRECTORY ${directory} PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_property(sources TARGET ${target} PROPERTY SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    foreach(source ${sources})
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${directory} NORMALIZE)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      string(REGEX REPLACE "^((src|mpi_tests)/)?([^/]+).*" "\\3" group ${folder})
      set_source_files_properties(${source} DIRECTORY ${directory} PROPERTIES UNITY_GROUP ${group})
      set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    endforeach()
  endforeach()
  get_property(subdirectories DIRECTORY ${directory} PROPERTY SUBDIRECTORIES)
  foreach(subdirectory ${subdirectories})
    meshckpt_unite_by_folder(${subdirectory})
  endforeach()
endfunction()
