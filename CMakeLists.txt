cmake_minimum_required(VERSION 3.18)
project(vapro LANGUAGES C ASM)

option(VAPRO_WERROR "Treat compiler warnings as errors" OFF)
option(VAPRO_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(VAPRO_SANITIZE_THREADS "Build the library with the thread sanitizer" OFF)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|aarch64")
  message(WARNING "The collector needs Linux on x86-64 or AArch64: this install can only analyse.")
  return()
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(NOT SKBUILD_PROJECT_VERSION)
  set(SKBUILD_PROJECT_VERSION unknown)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
set(native ${PROJECT_SOURCE_DIR}/collectors/native)

add_custom_command(
  OUTPUT operations.inc wrappers.inc
  COMMAND Python::Interpreter ${native}/generate.py ${native}/calls.txt ${PROJECT_BINARY_DIR}
  DEPENDS ${native}/generate.py ${native}/calls.txt
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS ${native}/src/*.c ${native}/src/*.S)
add_library(vapro MODULE ${sources} operations.inc wrappers.inc)
add_executable(vapro-scribe ${native}/scribe.c ${native}/tasks.c ${native}/src/disk.c
                            ${native}/src/space.c ${native}/src/system.c ${native}/src/text.c)
set_target_properties(vapro vapro-scribe PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
# What is built here must also start under glibc 2.17, which keeps threads and dlsym in libraries of
# their own, and knows no packed relocations.
target_link_libraries(vapro PRIVATE pthread -Wl,--no-as-needed -l:libpthread.so.0 -l:libdl.so.2
                                    -Wl,--as-needed)
target_link_options(vapro PRIVATE "LINKER:--version-script=${native}/hidden.map")
target_link_options(vapro-scribe PRIVATE -Wl,--wrap=__libc_start_main)
include(CheckLinkerFlag)
check_linker_flag(C -Wl,--fatal-warnings,-z,nopack-relative-relocs can_unpack_relocations)
# A preloaded library may use the fastest thread-local model. Exceptions and thread cancellation
# must be able to unwind through the wrappers.
target_compile_options(vapro PRIVATE -ftls-model=initial-exec -fasynchronous-unwind-tables)
# A wrapper that is split in two would tell the unwinder about only one half (src/escapes.h).
target_compile_options(vapro PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-reorder-blocks-and-partition>)
if(VAPRO_SANITIZE_THREADS)
  target_compile_options(vapro PRIVATE -fsanitize=thread -O1 -g)
  target_link_options(vapro PRIVATE -fsanitize=thread)
endif()
add_dependencies(vapro-scribe vapro)

foreach(target vapro vapro-scribe)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR} ${native}/src)
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE
                                               VAPRO_VERSION="${SKBUILD_PROJECT_VERSION}")
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -fno-strict-aliasing)
  target_link_options(${target} PRIVATE -Wl,-z,now -Wl,--as-needed)
  if(can_unpack_relocations)
    target_link_options(${target} PRIVATE -Wl,-z,nopack-relative-relocs)
  endif()
  if(VAPRO_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(VAPRO_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(${target} PRIVATE ${sanitizers} -O1 -g)
    target_link_options(${target} PRIVATE ${sanitizers})
  endif()
endforeach()

install(TARGETS vapro vapro-scribe DESTINATION vapro_collectors)
install(DIRECTORY ${native}/include DESTINATION vapro_collectors)
