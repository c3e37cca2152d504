# The upstream and the client of common/rig.py. Only the target `overhead_tools` builds them.
add_custom_target(overhead_tools)
foreach(tool origin load)
  add_executable(overhead_${tool} EXCLUDE_FROM_ALL common/${tool}.c common/tool.c)
  target_link_libraries(overhead_${tool} PRIVATE pacer_core)
  add_dependencies(overhead_tools overhead_${tool})
endforeach()

add_executable(history_fill EXCLUDE_FROM_ALL history/fill.c)
target_link_libraries(history_fill PRIVATE pacer_core)

add_executable(counting_cost EXCLUDE_FROM_ALL counting/cost.c)
target_link_libraries(counting_cost PRIVATE pacer_core)
