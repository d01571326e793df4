# SystemC and Eigen come from the system's packages.
include(${CMAKE_CURRENT_LIST_DIR}/SystemC.cmake)

find_package(Eigen3 QUIET NO_MODULE)
if(NOT Eigen3_FOUND OR Eigen3_VERSION VERSION_LESS 3.4)
  message(FATAL_ERROR
    "opal: Eigen 3.4 or later was not found. On Debian or Ubuntu, run\n"
    "  sudo apt-get install libeigen3-dev")
endif()

find_package(Threads REQUIRED)
