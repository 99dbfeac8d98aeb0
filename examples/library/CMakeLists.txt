cmake_minimum_required(VERSION 3.16)
project(brighten LANGUAGES CXX)

find_package(learner 0.1 REQUIRED)
add_executable(brighten brighten.cpp)
target_link_libraries(brighten PRIVATE learner::learner)
