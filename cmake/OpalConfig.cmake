# Read by find_package(Opal CONFIG). It defines Opal::opal, which needs neither libtorch nor Python.
include("${CMAKE_CURRENT_LIST_DIR}/OpalTargets.cmake")
