# Compiles a target's sources a folder at a time. Reading the standard headers, and instantiating the same templates
# again, takes longer than most files' own code. So two files of one folder must not give one name to two things.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${MILRUN_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    file(RELATIVE_PATH relative ${PROJECT_SOURCE_DIR} ${source})
    cmake_path(GET relative PARENT_PATH folder)
    # libtorch's headers are the slowest of all, so the folders that see them are read together.
    string(REGEX REPLACE ".*/torch$" torch folder ${folder})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
