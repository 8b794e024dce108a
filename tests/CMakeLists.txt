find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

add_library(hallpass_test_support STATIC)
hallpass_sources(hallpass_test_support FOLDERS support)
target_link_libraries(hallpass_test_support PUBLIC GTest::gtest GTest::gmock rapidcheck Boost::json fmt::fmt
                      Threads::Threads OpenSSL::SSL)

# One test program <name>_tests for each folder of tests.
function(hallpass_tests name folder)
  add_executable(${name}_tests)
  hallpass_sources(${name}_tests FOLDERS ${folder})
  target_link_libraries(${name}_tests PRIVATE hallpass_test_support GTest::gtest_main ${ARGN})
  # Optimising test code costs minutes of compilation and gains nothing.
  target_compile_options(${name}_tests PRIVATE -O0 -U_FORTIFY_SOURCE)
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 TEST_PREFIX ${name}.
                       PROPERTIES TIMEOUT 180
                       ENVIRONMENT "HALLPASS_TEST_DATA=${PROJECT_SOURCE_DIR}/../shared/data")
endfunction()

hallpass_tests(grants grants hallpass_grants)
hallpass_tests(store store hallpass_store)
hallpass_tests(config config hallpass_config)
hallpass_tests(audit audit hallpass_audit)
hallpass_tests(fleet_audit audit/fleet hallpass_fleet_audit)
target_compile_definitions(fleet_audit_tests PRIVATE FLEET_AUDIT_PAGE="${PROJECT_SOURCE_DIR}/docs/fleet-audit.md")
hallpass_tests(wire proxy/wire hallpass_wire)
hallpass_tests(actions proxy/actions hallpass_actions)
hallpass_tests(http2 proxy/http2 hallpass_http2 PkgConfig::nghttp2)
hallpass_tests(dns proxy/dns hallpass_dns)
hallpass_tests(proxy proxy hallpass_proxy ZLIB::ZLIB)
hallpass_tests(control control hallpass_control yaml-cpp)
target_compile_definitions(control_tests PRIVATE OPENAPI_FILE="${PROJECT_SOURCE_DIR}/docs/openapi.yaml")
hallpass_tests(sandbox sandbox hallpass_sandbox)
hallpass_tests(end_to_end end_to_end)
add_dependencies(end_to_end_tests hallpass)
