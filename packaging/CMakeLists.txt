# What `cmake --install` installs, and the Debian package of it.

set(pages)
function(learner_manual_page page program help_option summary)
  add_custom_command(OUTPUT ${page}.1.gz DEPENDS ${program} VERBATIM
    COMMAND ${HELP2MAN_PROGRAM} --no-info --name=${summary} --help-option=${help_option}
            --version-string=${PROJECT_VERSION} "--source=learner ${PROJECT_VERSION}"
            --include=${CMAKE_CURRENT_BINARY_DIR}/${page}.h2m --output=${page}.1 $<TARGET_FILE:${program}>
    COMMAND gzip -9nf ${page}.1)
  configure_file(page.h2m.in ${page}.h2m @ONLY)
  set(pages ${pages} ${CMAKE_CURRENT_BINARY_DIR}/${page}.1.gz PARENT_SCOPE)
endfunction()

# The programs find the library from their own place, so that an installation can be moved.
file(RELATIVE_PATH library_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET learner ${LEARNER_TOOLS} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${library_folder})
install(TARGETS learner ${LEARNER_TOOLS})

# The library, and the package that find_package(learner) finds.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/learner)
install(TARGETS learner_library EXPORT learner INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(EXPORT learner NAMESPACE learner:: FILE learner-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(learner-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/learner-config-version.cmake DESTINATION ${package_folder})

set(shipped ${CMAKE_INSTALL_DATADIR}/learner)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/models ${PROJECT_SOURCE_DIR}/rankfiles DESTINATION ${shipped}
  PATTERN demo EXCLUDE)  # They need the source tree.
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC)
foreach(program learner ${LEARNER_TOOLS})
  install(FILES completion.bash RENAME ${program}
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()
if(LEARNER_CAFFE_LINK)
  file(CREATE_LINK learner ${CMAKE_CURRENT_BINARY_DIR}/caffe SYMBOLIC)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/caffe TYPE BIN)
endif()

# The pages are made from --help, which a build with sanitizers need not be able to run.
find_program(HELP2MAN_PROGRAM help2man)
if(HELP2MAN_PROGRAM AND NOT CMAKE_BUILD_TYPE STREQUAL Checked)
  learner_manual_page(learner learner --help "train Caffe models on several GPUs or CPUs")
  foreach(command new import train test predict extract time selftest plan launch report export device_query)
    learner_manual_page(learner-${command} learner "${command} --help" "the ${command} command of learner")
  endforeach()
  foreach(tool IN LISTS LEARNER_TOOLS)
    learner_manual_page(${tool} ${tool} --help "a tool that comes with learner")
  endforeach()
  add_custom_target(manual_pages ALL DEPENDS ${pages})
  add_dependencies(programs manual_pages)
  install(FILES ${pages} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The learner project" CACHE STRING "The Debian package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "distributed training of Caffe models on GPUs and CPUs")
set(CPACK_PACKAGE_DESCRIPTION "It reads Caffe's prototxt files, databases, weights and snapshots, and
trains with one MPI process for each GPU or CPU socket. A GPU needs NVIDIA's
driver, cuBLAS, cuDNN and NCCL, which are loaded only when one is found.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, openmpi-bin")
if(LEARNER_WITH_PYTHON)
  # The module fits one version of Python, whose shared library `learner` loads for a Python layer.
  set(python ${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
  set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "${CPACK_DEBIAN_PACKAGE_DEPENDS}, python3, libpython${python}, python3-numpy, python3-protobuf")
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "python3-skimage, python3-pydot")
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, dataset-fashion-mnist")
if(LEARNER_CAFFE_LINK)
  set(CPACK_DEBIAN_PACKAGE_CONFLICTS caffe)
endif()
include(CPack)
