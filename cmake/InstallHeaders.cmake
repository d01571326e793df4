# Runs at install time, with source_dir and staging_dir set. Installs include/opal/ and the headers
# that it reaches. Those go under opal/detail/, and the includes are respelled to match, so that
# "opal" is the only name that a user's include path gains.
function(opal_stage_header source destination)
  file(READ "${source_dir}/${source}" text)
  set(directive "#include \"([^\"]+)\"")
  string(REGEX MATCHALL "${directive}" includes "${text}")
  string(REGEX REPLACE "${directive}" "#include <opal/detail/\\1>" text "${text}")
  file(WRITE "${staging_dir}/${destination}" "${text}")

  list(TRANSFORM includes REPLACE "${directive}" "\\1")
  foreach(header IN LISTS includes)
    if(NOT EXISTS "${staging_dir}/opal/detail/${header}")
      opal_stage_header("${header}" "opal/detail/${header}")
    endif()
  endforeach()
endfunction()

file(REMOVE_RECURSE "${staging_dir}")
file(GLOB_RECURSE headers RELATIVE "${source_dir}/include" "${source_dir}/include/opal/*.h")
foreach(header IN LISTS headers)
  opal_stage_header("include/${header}" "${header}")
endforeach()
file(INSTALL "${staging_dir}/opal" DESTINATION "${CMAKE_INSTALL_PREFIX}/torch_opal/include")
