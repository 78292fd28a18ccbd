# With PLIANT_FUZZ these are libFuzzer programs. Without, each runs once on the files that it is given.
function(add_fuzz_target name)
  add_executable(fuzz_${name} ${name}.c limits.c ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE pliant_static)
  if(PLIANT_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE replay.c)
  endif()
endfunction()

foreach(name onnx engine)
  add_fuzz_target(${name} exercise.c idle_gpu.c mutate.c)
  target_link_options(fuzz_${name} PRIVATE
                      LINKER:--wrap=driver_load,--wrap=compiler_load,--wrap=compiler_run)
endforeach()
if(PLIANT_FUZZ) # its functions leave out the parameters that they don't need
  set_source_files_properties(idle_gpu.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=function)
endif()

# The command's own parsers, cut off from the file system and from running anything.
set(parsers main.c inputs.c npy.c npz.c trtexec/command.c trtexec/flags.c trtexec/report.c
            trtexec/shapes.c)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/src/cli/)
add_library(caged_command OBJECT ${parsers} cage.c)
target_compile_definitions(caged_command PRIVATE main=caged_main exit=caged_exit fopen=caged_open
                           pliant_engine_save=caged_save)
add_fuzz_target(tensor $<TARGET_OBJECTS:caged_command>)
add_fuzz_target(flags $<TARGET_OBJECTS:caged_command>)
