cmake_minimum_required(VERSION 3.21)
project(pacer VERSION 0.1.0 LANGUAGES C)

option(PACER_TESTS "Build the unit tests" OFF)
option(PACER_FUZZERS "Build the fuzzers, which need Clang" OFF)
option(PACER_PRECOMPILE "Precompile the system headers that most files include" OFF)
set(PACER_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1 -D_FORTIFY_SOURCE=2 -fstack-protector-strong")
set(CMAKE_C_FLAGS_DEBUG "-O1 -g")

if(PACER_SANITIZE)
  add_compile_options(-fsanitize=${PACER_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${PACER_SANITIZE})
elseif(CMAKE_BUILD_TYPE STREQUAL "Release")
  include(CheckIPOSupported)
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  add_link_options(-Wl,-z,relro,-z,now)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET
  libuv openssl>=3 jansson yaml-0.1 zlib sqlite3 libutf8proc libpcre2-8 libxml-2.0 hiredis libpq)
include(cmake/llhttp.cmake)

add_library(warnings INTERFACE)
target_compile_options(warnings INTERFACE
  -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla)
target_compile_definitions(warnings INTERFACE _GNU_SOURCE)
# A loop that asks to be unrolled is not under a sanitizer.
target_compile_options(warnings INTERFACE $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)

function(precompile_headers target)
  if(PACER_PRECOMPILE)
    target_precompile_headers(${target} PRIVATE <errno.h> <inttypes.h> <jansson.h> <math.h>
      <pthread.h> <stdatomic.h> <stdio.h> <stdlib.h> <string.h> <uv.h>)
  endif()
endfunction()

file(GLOB_RECURSE PACER_SOURCES CONFIGURE_DEPENDS src/*.c)
list(FILTER PACER_SOURCES EXCLUDE REGEX "/src/app/cli/main\\.c$")
add_library(pacer_core STATIC ${PACER_SOURCES})
target_include_directories(pacer_core PUBLIC src)
target_compile_definitions(pacer_core PUBLIC PACER_VERSION="${PROJECT_VERSION}")
target_link_libraries(pacer_core PUBLIC warnings llhttp PkgConfig::LIBRARIES Threads::Threads m)
precompile_headers(pacer_core)
include(cmake/embed.cmake)
include(cmake/ranks.cmake)
include(cmake/catalogue.cmake)
include(cmake/dashboard.cmake)

add_executable(pacer src/app/cli/main.c)
target_link_libraries(pacer PRIVATE pacer_core)
add_subdirectory(benchmarks)
include(cmake/install.cmake)

if(PACER_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
  add_subdirectory(tests/faults)
endif()
if(PACER_FUZZERS OR PACER_TESTS)
  add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL) # with the tests too, for clang-tidy
endif()
