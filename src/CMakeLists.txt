# A folder may use only folders above it.

learner_folder(base LIBRARIES ICU::uc PkgConfig::xxhash)
target_link_libraries(learner_base PUBLIC fmt::fmt glog::glog Threads::Threads)

learner_folder(format USES base LIBRARIES PkgConfig::hdf5)
target_link_libraries(learner_format PUBLIC learner_proto)

learner_folder(graph USES base)
learner_folder(ops USES graph)
learner_folder(metrics USES base)
learner_folder(layers USES format metrics ops)
learner_folder(comm USES base LIBRARIES MPI::MPI_CXX)
learner_folder(passes USES comm ops)
learner_folder(plan USES passes)
learner_folder(runtime USES plan)

learner_folder(cpu USES comm runtime LIBRARIES learner::dnnl OpenMP::OpenMP_CXX)
learner_functor_units(cpu_units cpu/functor_unit.cpp.in cpp)
file(GLOB vector_sources CONFIGURE_DEPENDS cpu/vector/*.cpp)
set(instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2 avx512)
  set(avx2_flags -mavx2 -mfma)
  set(avx512_flags -mfma -mavx512f -mavx512vl -mavx512bw -mavx512dq)
endif()
foreach(set IN LISTS instruction_sets)
  add_library(learner_cpu_${set} OBJECT ${cpu_units} ${vector_sources})
  target_include_directories(learner_cpu_${set} PRIVATE
    $<TARGET_PROPERTY:learner_cpu,INCLUDE_DIRECTORIES>)
  # Optimised in every build type, because cpu/width.hpp depends on inlining.
  target_compile_options(learner_cpu_${set} PRIVATE
    ${LEARNER_WARNINGS} -O3 -fno-math-errno -fno-trapping-math -ffp-contract=fast ${${set}_flags})
  target_sources(learner_cpu PRIVATE $<TARGET_OBJECTS:learner_cpu_${set}>)
endforeach()

if(LEARNER_WITH_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cpp cuda/*.cu)
  set_source_files_properties(cuda/libraries.cpp PROPERTIES COMPILE_DEFINITIONS "${LEARNER_CUDA_LOADING}")
  list(FILTER cuda_sources EXCLUDE REGEX "absent.cpp$")
  learner_functor_units(cuda_units cuda/functor_unit.cu.in cu)
  learner_folder(cuda SOURCES ${cuda_sources} ${cuda_units}
    USES comm runtime LIBRARIES learner::cuda_libraries)
  target_compile_options(learner_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${LEARNER_CUDA_FLAGS}>")
  list(FILTER cuda_sources INCLUDE REGEX "\\.cu$")
  set_property(TARGET learner_cuda PROPERTY LEARNER_KERNEL_SOURCES ${cuda_sources} ${cuda_units})
else()
  learner_folder(cuda SOURCES cuda/absent.cpp cuda/gpu_choice.cpp cuda/target.cpp USES comm runtime)
endif()

learner_folder(image USES base
  LIBRARIES learner::opencv PkgConfig::exif PkgConfig::jpeg PkgConfig::magick PkgConfig::webp PNG::PNG
  OpenMP::OpenMP_CXX)
learner_folder(data USES format image LIBRARIES leveldb::leveldb learner::csv learner::date learner::lmdb)
learner_folder(convert USES data format
  LIBRARIES nlohmann_json::nlohmann_json PkgConfig::archive LibXml2::LibXml2 ZLIB::ZLIB)
# Their loops over pixels are for the compiler to unroll and vectorise.
set_source_files_properties(image/image.cpp convert/mean.cpp PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
learner_folder(launch USES comm LIBRARIES PkgConfig::hwloc)
learner_folder(runs USES base LIBRARIES learner_proto nlohmann_json::nlohmann_json)
learner_folder(report USES layers runs runtime)
learner_folder(train USES comm data format report)
learner_folder(predict USES convert train)
learner_folder(onnx USES predict LIBRARIES learner_onnx_proto)
learner_folder(selftest USES format train)

# The data tools take only the command line's plumbing, and so need neither MPI nor CUDA to start.
learner_folder(command_line SOURCES cli/command_line.cpp USES base)
target_link_libraries(learner_command_line PUBLIC PkgConfig::gflags)
target_compile_definitions(learner_command_line PRIVATE LEARNER_VERSION="${PROJECT_VERSION}")
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "command_line.cpp$")
learner_folder(cli SOURCES ${cli_sources} USES command_line cpu cuda format launch onnx selftest)
file(RELATIVE_PATH shipped_files ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/learner)
set_source_files_properties(cli/installation.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS
  "LEARNER_SHIPPED_FILES=\"${shipped_files}\";LEARNER_LIBRARIES=\"${LEARNER_LIBRARIES}\"")
# The build tree has them where an installation does.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${shipped_files})
foreach(folder models rankfiles)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder}
    ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${shipped_files}/${folder} SYMBOLIC)
endforeach()
