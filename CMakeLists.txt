cmake_minimum_required(VERSION 3.25)
project(hallpass VERSION 0.1.0 LANGUAGES CXX)

option(HALLPASS_TESTS "Build the tests" OFF)
option(HALLPASS_BENCH "Build the benchmarks" OFF)
option(HALLPASS_FUZZ "Build the fuzz targets, which need clang" OFF)
set(HALLPASS_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

include(GNUInstallDirs)
include(cmake/toolchain.cmake)
include(cmake/layers.cmake)
include(cmake/presets.cmake)
include(cmake/console.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
set(Boost_USE_STATIC_LIBS ON)
find_package(Boost 1.81 REQUIRED COMPONENTS json)
find_package(OpenSSL 3 REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2>=1.52)
pkg_check_modules(cares REQUIRED IMPORTED_TARGET libcares)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(libpq REQUIRED libpq)

hallpass_layer(grants FOLDERS grants PUBLIC Boost::json fmt::fmt PRIVATE OpenSSL::Crypto)
hallpass_layer(store FOLDERS grants/store grants/store/postgres PUBLIC hallpass_grants Threads::Threads
               PRIVATE SQLite::SQLite3 ${CMAKE_DL_LIBS})
# libpq is loaded at its first use, so only its headers are needed here.
target_include_directories(hallpass_store SYSTEM PRIVATE ${libpq_INCLUDE_DIRS})
hallpass_layer(config FOLDERS config PUBLIC hallpass_grants PRIVATE yaml-cpp OpenSSL::Crypto)
hallpass_embed_presets(hallpass_config)
hallpass_layer(audit FOLDERS audit PUBLIC hallpass_grants Threads::Threads
               PRIVATE OpenSSL::Crypto ZLIB::ZLIB spdlog::spdlog)
hallpass_layer(fleet_audit FOLDERS audit/fleet PUBLIC hallpass_audit hallpass_store PRIVATE spdlog::spdlog)
hallpass_layer(wire FOLDERS proxy/wire PUBLIC hallpass_grants)
hallpass_layer(net FOLDERS proxy/net PUBLIC hallpass_grants Threads::Threads)
hallpass_layer(http2 FOLDERS proxy/http2 PUBLIC hallpass_net hallpass_wire PRIVATE PkgConfig::nghttp2)
hallpass_layer(dns FOLDERS proxy/dns PUBLIC hallpass_net PRIVATE PkgConfig::cares)
hallpass_layer(proxy FOLDERS proxy proxy/gate proxy/entry proxy/gateway proxy/tls proxy/inspect PUBLIC hallpass_http2 hallpass_dns hallpass_audit
               PRIVATE spdlog::spdlog OpenSSL::SSL ZLIB::ZLIB)
hallpass_layer(control FOLDERS control control/fleet
               PUBLIC hallpass_proxy hallpass_store hallpass_config hallpass_fleet_audit
               PRIVATE spdlog::spdlog OpenSSL::SSL PkgConfig::prometheus)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(hallpass ${cli_sources})
hallpass_expose(hallpass cli)
hallpass_embed_console()
target_compile_definitions(hallpass PRIVATE HALLPASS_VERSION="${PROJECT_VERSION}")
target_link_libraries(hallpass PRIVATE hallpass_control CLI11::CLI11 spdlog::spdlog PkgConfig::seccomp)
include(cmake/package.cmake)

# Most of an idle proxy's resident memory is its code, so the layers that no request passes through are built for size.
foreach(target hallpass hallpass_config hallpass_control hallpass_store hallpass_fleet_audit)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-Os>)
endforeach()

if(HALLPASS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(HALLPASS_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(HALLPASS_BENCH)
  add_subdirectory(bench)
endif()
