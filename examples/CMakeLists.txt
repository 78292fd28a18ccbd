# Builds the C examples against an installed pliant.
cmake_minimum_required(VERSION 3.24)
project(pliant_examples C)
find_package(pliant 0.1 REQUIRED)

add_executable(run run.c)
target_link_libraries(run PRIVATE pliant::pliant)
add_executable(custom_operator custom_operator.c)
target_link_libraries(custom_operator PRIVATE pliant::pliant ${CMAKE_DL_LIBS})
