# Each NAME_fuzz.c is one libFuzzer program. They share a library of only what the parsers need,
# which builds in half the time of the whole.
set(parsers ${PACER_SOURCES})
list(FILTER parsers INCLUDE REGEX
  "/src/(lib/(base|json|net)|core/(tokens|api|config|trace|context)|app/(bench|import))/|/(engine_text|judging|jobs/manifest|batch_input|credentials/token|sigv4)\\.c$")
add_library(no_catalogue OBJECT no_catalogue.c) # apart, so that clang-tidy has its command
target_include_directories(no_catalogue PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(no_catalogue PRIVATE warnings PkgConfig::LIBRARIES)
add_library(parsers STATIC ${parsers} $<TARGET_OBJECTS:no_catalogue>)
set_target_properties(parsers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(parsers PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(parsers PUBLIC PACER_VERSION="${PROJECT_VERSION}")
target_link_libraries(parsers PUBLIC warnings llhttp PkgConfig::LIBRARIES Threads::Threads m)
add_custom_target(fuzzers)

file(GLOB FUZZERS CONFIGURE_DEPENDS *_fuzz.c)
foreach(source ${FUZZERS})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE parsers)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
