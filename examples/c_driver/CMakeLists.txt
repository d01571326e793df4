cmake_minimum_required(VERSION 3.22)
project(c_driver LANGUAGES C)

find_package(Opal CONFIG REQUIRED)

add_executable(matmul matmul.c)
target_link_libraries(matmul PRIVATE Opal::opal)
