find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB})
# Debian keeps part of Python's headers there, which is outside the compiler's sysroot.
add_compile_options(-idirafter/usr/include)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
# STABLE_ABI holds only for a wheel, and only from Python 3.12 on.
nanobind_add_module(milrun_python STABLE_ABI NB_DOMAIN milrun NB_SUPPRESS_WARNINGS ${native_sources})
compile_by_folder(milrun_python ${native_sources})
set(package_dir ${CMAKE_CURRENT_BINARY_DIR}/milrun)
set_target_properties(milrun_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package_dir})
target_link_libraries(milrun_python PRIVATE milrun_commands)

if(SKBUILD)
  # The C++ runtime is a hidden copy: the system's may be too old, and a second shared one would clash with torch's.
  target_link_options(milrun_python PRIVATE -static-libstdc++ -static-libgcc
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
  target_sources(milrun_python PRIVATE packaging/backport.c)
  # auditwheel bundles what it finds on this path.
  set_target_properties(milrun_python PROPERTIES INSTALL_RPATH "${CMAKE_BUILD_RPATH}")
  install(TARGETS milrun_python LIBRARY DESTINATION milrun)
  install(FILES ${PROJECT_BINARY_DIR}/THIRD-PARTY DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
  return()
endif()

# With this folder on PYTHONPATH the package is as good as installed, its pytest plugin included.
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/milrun milrun/*)
list(REMOVE_ITEM package_files __pycache__)
file(MAKE_DIRECTORY ${package_dir})
foreach(file IN LISTS package_files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/milrun/${file} ${package_dir}/${file} SYMBOLIC)
endforeach()
file(WRITE ${package_dir}.dist-info/METADATA "Metadata-Version: 2.1\nName: milrun\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${package_dir}.dist-info/entry_points.txt "[pytest11]\nmilrun = milrun._pytest_plugin\n")
