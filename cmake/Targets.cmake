function(meshckpt_set_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                                           $<$<BOOL:${MESHCKPT_WERROR}>:-Werror>)
endfunction()

# Sets `variable` to the C++ sources of the given folders.
function(meshckpt_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# A program in build/bin that uses the library.
function(meshckpt_add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE meshckpt::meshckpt)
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
