# Builds web/ into pacer_core, as one compressed page.
option(PACER_DASHBOARD "Build in the dashboard, which needs Node 18 or later and npm" ON)
set(PACER_DASHBOARD_CACHE "${PROJECT_SOURCE_DIR}/.cache/web" CACHE PATH
  "Where npm installs the dashboard's packages")
if(NOT PACER_DASHBOARD)
  set_source_files_properties(src/app/admin/dashboard_routes.c PROPERTIES
    COMPILE_DEFINITIONS PACER_WITHOUT_DASHBOARD)
  return()
endif()

find_program(NODE_PROGRAM NAMES node nodejs)
if(NOT NODE_PROGRAM)
  message(FATAL_ERROR "The dashboard is built with Node, which is not on PATH. Install Node and "
    "npm, or build without the dashboard: -DPACER_DASHBOARD=OFF")
endif()

set(web "${PROJECT_SOURCE_DIR}/web")
set(dashboard_page "${PROJECT_BINARY_DIR}/dashboard_page.c")
file(GLOB_RECURSE dashboard_sources CONFIGURE_DEPENDS "${web}/src/*")
add_custom_command(OUTPUT "${dashboard_page}"
  COMMAND "${NODE_PROGRAM}" "${web}/build.mjs" "${PACER_DASHBOARD_CACHE}" "${dashboard_page}"
  DEPENDS ${dashboard_sources} "${web}/build.mjs" "${web}/package-lock.json" "${web}/tsconfig.json"
  COMMENT "Bundling the dashboard" VERBATIM)
target_sources(pacer_core PRIVATE "${dashboard_page}")
