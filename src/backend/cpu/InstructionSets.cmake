# Compiles the functors and the kernels of vector/ for each instruction set, and lists those targets in
# `kernel_targets`. The program picks among them when it starts.

set(avx2_flags -mavx2 -mfma)
set(avx512_flags -mfma -mavx512f -mavx512vl -mavx512bw -mavx512dq)
set(instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2 avx512)
endif()
if(LEARNER_NATIVE)
  # The widest set for which -march=native lacks nothing.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -march=native -dM -E -x c++ /dev/null OUTPUT_VARIABLE macros)
  foreach(set IN LISTS instruction_sets)
    set(is_supported ON)
    foreach(flag IN LISTS ${set}_flags)
      string(REGEX REPLACE "^-m(.*)" "__\\1__" macro ${flag})
      string(TOUPPER ${macro} macro)
      if(NOT macros MATCHES ${macro})
        set(is_supported OFF)
      endif()
    endforeach()
    if(is_supported)
      set(widest ${set})
    endif()
  endforeach()
  set(instruction_sets ${widest})
endif()

learner_functor_units(cpu_units backend/cpu/functor_unit.cpp.in cpp)
file(GLOB vector_sources CONFIGURE_DEPENDS backend/cpu/vector/*.cpp)
foreach(set IN LISTS instruction_sets)
  add_library(learner_cpu_${set} OBJECT ${cpu_units} ${vector_sources})
  target_link_libraries(learner_cpu_${set} PRIVATE learner_common)
  learner_compile_as_one(learner_cpu_${set})
  # Optimised in every build type, because width.hpp depends on inlining.
  target_compile_options(learner_cpu_${set} PRIVATE
    -O3 -fno-math-errno -fno-trapping-math -ffp-contract=fast ${${set}_flags})
  list(APPEND kernel_targets learner_cpu_${set})
endforeach()
