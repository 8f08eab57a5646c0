include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/meshckpt)
install(TARGETS meshckpt EXPORT meshckptTargets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/meshckpt TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(EXPORT meshckptTargets NAMESPACE meshckpt:: DESTINATION ${package_folder})

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/meshckptConfig.cmake.in meshckptConfig.cmake
                              INSTALL_DESTINATION ${package_folder})
# Any later release will do, since source compatibility is promised.
write_basic_package_version_file(meshckptConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/meshckptConfig.cmake ${PROJECT_BINARY_DIR}/meshckptConfigVersion.cmake
        DESTINATION ${package_folder})
