# pacer itself, with its calls for memory, I/O and time led through this folder by the linker.
add_executable(pacer_faults ${PROJECT_SOURCE_DIR}/src/app/cli/main.c steering.c memory.c system.c)
target_link_libraries(pacer_faults PRIVATE pacer_core)
# It reports frames as offsets, which addr2line reads only in such a program.
target_link_options(pacer_faults PRIVATE -pie)
foreach(function
    malloc calloc realloc reallocarray aligned_alloc strdup asprintf
    send sendmsg recv write clock_gettime pthread_cond_timedwait)
  target_link_options(pacer_faults PRIVATE -Wl,--wrap=${function})
endforeach()
