# Defines the target SystemC, for this build and for the installed package's systemc component.
find_path(SYSTEMC_INCLUDE_DIR tlm_utils/simple_target_socket.h
  HINTS ENV SYSTEMC_HOME PATH_SUFFIXES include)
find_library(SYSTEMC_LIBRARY systemc HINTS ENV SYSTEMC_HOME PATH_SUFFIXES lib lib64 lib-linux64)
if(NOT SYSTEMC_INCLUDE_DIR OR NOT SYSTEMC_LIBRARY)
  message(FATAL_ERROR
    "opal: SystemC 2.3.4 or later was not found. On Debian or Ubuntu, run\n"
    "  sudo apt-get install libsystemc-dev libeigen3-dev\n"
    "For a SystemC of your own, set the environment variable SYSTEMC_HOME to its prefix.")
endif()

# SystemC puts the C++ standard that it was built with into a symbol's name, and its headers must
# be told the same one.
file(STRINGS ${SYSTEMC_LIBRARY} systemc_api REGEX "sc_api_version_[0-9_]+cxx[0-9]+L" LIMIT_COUNT 1)
add_library(SystemC UNKNOWN IMPORTED)
set_target_properties(SystemC PROPERTIES
  IMPORTED_LOCATION ${SYSTEMC_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES ${SYSTEMC_INCLUDE_DIR})
if(systemc_api MATCHES "cxx([0-9]+L)")
  target_compile_definitions(SystemC INTERFACE SC_CPLUSPLUS=${CMAKE_MATCH_1})
endif()
