# Builds an example as a project of its own, against an installation of rankwatch:
#
#   cmake -S examples -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build

cmake_minimum_required(VERSION 3.16)
project(rankwatch_example CXX)

find_package(rankwatch 0.1 REQUIRED)

add_executable(all_reduce all_reduce.cc)
target_link_libraries(all_reduce PRIVATE rankwatch::rankwatch)
