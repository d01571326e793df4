cmake_minimum_required(VERSION 3.22)
project(rms_norm LANGUAGES CXX)

find_package(Opal CONFIG REQUIRED)

add_library(rms_norm MODULE rms_norm.cpp)
target_link_libraries(rms_norm PRIVATE Opal::opal)
