# `cmake --install` gives the command, the library with the header of api/, and `find_package(milrun)`.
# The libraries that milrun links go with it, into a folder of its own, so that the build environment is not needed
# afterwards. Only libtorch stays there.
include(CMakePackageConfigHelpers)

set(library_dir lib/milrun)
set(package_dir lib/cmake/milrun)
set_target_properties(milrun PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(milrun_cli PROPERTIES INSTALL_RPATH $ORIGIN/../${library_dir})
target_compile_features(milrun INTERFACE cxx_std_17)
# The user's compiler may be older than ours.
target_link_libraries(milrun INTERFACE $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${library_dir}/libstdc++.so.6>)

install(TARGETS milrun EXPORT milrun RUNTIME_DEPENDENCY_SET linked LIBRARY DESTINATION ${library_dir}
        INCLUDES DESTINATION include)
install(TARGETS milrun_cli RUNTIME DESTINATION bin)
install(RUNTIME_DEPENDENCY_SET linked POST_EXCLUDE_REGEXES "^(/usr)?/lib" LIBRARY DESTINATION ${library_dir})
install(DIRECTORY api/milrun DESTINATION include)
if(TARGET milrun_torch)
  set_target_properties(milrun_torch PROPERTIES INSTALL_RPATH "$ORIGIN;${CMAKE_BUILD_RPATH}")
  install(TARGETS milrun_torch LIBRARY DESTINATION ${library_dir} OPTIONAL)
endif()

install(EXPORT milrun NAMESPACE milrun:: FILE milrun-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(milrun-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/milrun-config-version.cmake DESTINATION ${package_dir})
