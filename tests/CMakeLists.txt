# Stand-ins for the CUDA driver and NVRTC, which run generated kernels on the host.
add_library(fake_cuda SHARED cuda_host/driver.c cuda_host/memory.c cuda_host/launch.c cuda_host/block.c)
add_library(fake_nvrtc SHARED cuda_host/nvrtc.c)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(fake_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13)
target_compile_definitions(fake_nvrtc PRIVATE HOST_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/cuda_host")
foreach(fake fake_cuda fake_nvrtc)
  set_target_properties(${fake} PROPERTIES LIBRARY_OUTPUT_DIRECTORY cuda_host)
  target_link_libraries(${fake} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_compile_options(${fake} PRIVATE -fno-sanitize=all) # it can't follow fibres
  target_link_options(${fake} PRIVATE -fno-sanitize=all)
endforeach()

# In a folder of its own, because it also serves over a real driver.
add_library(fake_cudart SHARED cuda_host/runtime.c ../src/cuda/driver.c ../src/base/status.c)
set_target_properties(fake_cudart PROPERTIES OUTPUT_NAME cudart LIBRARY_OUTPUT_DIRECTORY cuda_runtime)
target_link_libraries(fake_cudart PRIVATE ${CMAKE_DL_LIBS})

add_library(gpu_shim MODULE serving/gpu_shim.c ../src/cuda/driver.c ../src/base/status.c)
target_link_libraries(gpu_shim PRIVATE ${CMAKE_DL_LIBS})

find_package(cmocka REQUIRED)
file(GLOB unit_tests CONFIGURE_DEPENDS unit/*_test.c)
foreach(source IN LISTS unit_tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE pliant_static ${CMOCKA_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name})
endforeach()

add_executable(example ../examples/run.c)
target_link_libraries(example PRIVATE pliant)
add_executable(custom_operator ../examples/custom_operator.c)
target_link_libraries(custom_operator PRIVATE pliant ${CMAKE_DL_LIBS})

foreach(name faults threads)
  add_executable(${name} stress/${name}.c)
  target_link_libraries(${name} PRIVATE pliant_static)
endforeach()
foreach(name malloc calloc aligned_alloc posix_memalign strdup fopen vasprintf mmap pthread_create)
  target_link_options(faults PRIVATE LINKER:--wrap=${name})
endforeach()
