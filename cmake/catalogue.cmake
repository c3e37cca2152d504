# Builds the catalogue of models into pacer_core. catalogue.py names the pinned packages.
option(PACER_CATALOGUE "Build in the catalogue of models, which needs Python and pip" ON)
set(PACER_CATALOGUE_DIR "${PROJECT_SOURCE_DIR}/.cache/catalogue" CACHE PATH
  "Holds the wheels of LiteLLM and genai-prices; pip fetches them if they are missing")
set(catalogue_source "${PROJECT_BINARY_DIR}/catalogue_built_in.c")
target_sources(pacer_core PRIVATE "${catalogue_source}")
if(NOT PACER_CATALOGUE)
  file(CONFIGURE OUTPUT "${catalogue_source}" CONTENT
    "#include \"core/config/catalogue.h\"\nconst struct catalogue_part catalogue_built_in[] = {{0}};\n")
  return()
endif()

find_program(PYTHON_PROGRAM NAMES python3)
if(NOT PYTHON_PROGRAM)
  message(FATAL_ERROR "The catalogue of models is built with python3, which is not on PATH. "
    "Install it and pip, or build without the catalogue: -DPACER_CATALOGUE=OFF")
endif()
add_custom_command(OUTPUT "${catalogue_source}"
  COMMAND "${PYTHON_PROGRAM}" "${CMAKE_CURRENT_LIST_DIR}/catalogue.py" "${PACER_CATALOGUE_DIR}"
          "${catalogue_source}"
  DEPENDS "${CMAKE_CURRENT_LIST_DIR}/catalogue.py"
  COMMENT "Making the catalogue of models" VERBATIM)
