# A script: cmake -DFOLDERS="base;compiler/graph;..." -DROOT=src -P CheckFolderOrder.cmake

cmake_minimum_required(VERSION 3.25)

# The position in FOLDERS of the innermost one that holds the file.
function(position_of file result)
  set(position -1)
  while(position EQUAL -1 AND file MATCHES "/")
    cmake_path(GET file PARENT_PATH file)
    list(FIND FOLDERS ${file} position)
  endwhile()
  set(${result} ${position} PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/*.cpp ${ROOT}/*.hpp ${ROOT}/*.cu ${ROOT}/*.cuh)
foreach(file IN LISTS files)
  position_of(${file} own)
  if(own EQUAL -1)
    message(SEND_ERROR "src/${file} is in no folder that src/CMakeLists.txt declares")
    continue()
  endif()
  file(STRINGS ${ROOT}/${file} includes REGEX "^#include [\"<]")
  list(TRANSFORM includes REPLACE "^#include .([^\">]+).*" "\\1")
  foreach(header IN LISTS includes)
    position_of(${header} used)
    if(used GREATER own)
      message(SEND_ERROR
        "src/${file} includes ${header}, but a folder may use only those above it in src/CMakeLists.txt")
    endif()
  endforeach()
endforeach()
