include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/meshckpt)
install(TARGETS meshckpt meshckpt_c EXPORT meshckptTargets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/meshckpt TYPE INCLUDE)
install(FILES LICENSE README.md CHANGELOG.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)
install(FILES bench/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/bench)
install(DIRECTORY slurm DESTINATION ${CMAKE_INSTALL_DATADIR}/meshckpt USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
install(EXPORT meshckptTargets NAMESPACE meshckpt:: DESTINATION ${package_folder})

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/meshckptConfig.cmake.in meshckptConfig.cmake
                              INSTALL_DESTINATION ${package_folder})
# Any later release will do, since source compatibility is promised.
write_basic_package_version_file(meshckptConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/meshckptConfig.cmake ${PROJECT_BINARY_DIR}/meshckptConfigVersion.cmake
        DESTINATION ${package_folder})

# Its paths start from its own folder, so that the prefix can be moved.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/meshckpt.pc.in meshckpt.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/meshckpt.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
