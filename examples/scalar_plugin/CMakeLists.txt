cmake_minimum_required(VERSION 3.22)
project(symbol LANGUAGES CXX)

find_package(Opal CONFIG REQUIRED)

add_library(symbol MODULE symbol.cpp)
target_link_libraries(symbol PRIVATE Opal::opal)
