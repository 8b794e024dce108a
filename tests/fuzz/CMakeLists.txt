# One program for every target. Of the upper layers it compiles only the files that parse.
set(parsers control/api/admin_request.cpp control/containment/approval.cpp proxy/dns/hosts_file.cpp
            proxy/http2/fields.cpp proxy/inspect/packer.cpp proxy/inspect/recompressor.cpp proxy/inspect/sieve.cpp
            proxy/inspect/unpacker.cpp)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/)
# The sources' own layers already give clang-tidy a command for each.
add_library(hallpass_fuzzed OBJECT ${parsers})
set_target_properties(hallpass_fuzzed PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
hallpass_expose(hallpass_fuzzed control)
hallpass_expose(hallpass_fuzzed store)
hallpass_expose(hallpass_fuzzed tests)
target_link_libraries(hallpass_fuzzed PUBLIC hallpass_actions hallpass_config hallpass_audit OpenSSL::SSL ZLIB::ZLIB)

add_executable(hallpass_fuzz)
hallpass_sources(hallpass_fuzz FOLDERS .)
target_link_libraries(hallpass_fuzz PRIVATE hallpass_fuzzed resolv)
target_link_options(hallpass_fuzz PRIVATE -fsanitize=fuzzer)

# The parsers that face the sandbox get several times the runs. Optimising the other layers costs more than it gains.
if(HALLPASS_SANITIZE)
  foreach(target hallpass_base hallpass_grants hallpass_wire hallpass_actions hallpass_fuzzed hallpass_fuzz)
    target_compile_options(${target} PRIVATE -O1)
  endforeach()
endif()
