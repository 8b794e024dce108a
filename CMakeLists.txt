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
find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS json url)
find_package(OpenSSL 3 REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2>=1.52)
pkg_check_modules(cares REQUIRED IMPORTED_TARGET libcares)
pkg_check_modules(psl REQUIRED IMPORTED_TARGET libpsl)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(netlink REQUIRED IMPORTED_TARGET libnftnl libmnl)
pkg_check_modules(libpq REQUIRED libpq)
pkg_check_modules(libcurl REQUIRED libcurl>=7.85)

# Each of these brings a large library with it that its neighbours do without.
set(hallpass_unbatched cli/main.cpp proxy/net/asio.cpp)

hallpass_layer(base TREES base PUBLIC Boost::json fmt::fmt Threads::Threads
               PRIVATE Boost::url OpenSSL::Crypto spdlog::spdlog)
hallpass_layer(grants TREES grants PUBLIC hallpass_base PRIVATE PkgConfig::psl)
hallpass_layer(store TREES store PUBLIC hallpass_grants PRIVATE SQLite::SQLite3)
# libcurl and libpq are loaded at their first use, so only their headers are needed here.
target_include_directories(hallpass_base SYSTEM PRIVATE ${libcurl_INCLUDE_DIRS})
target_include_directories(hallpass_store SYSTEM PRIVATE ${libpq_INCLUDE_DIRS})
hallpass_layer(config TREES config PUBLIC hallpass_grants PRIVATE yaml-cpp)
hallpass_embed_presets(hallpass_config)
hallpass_embed_services()
hallpass_layer(audit TREES audit/record audit/write audit/proof audit/read PUBLIC hallpass_grants
               PRIVATE OpenSSL::Crypto ZLIB::ZLIB spdlog::spdlog)
hallpass_layer(fleet_audit TREES audit/fleet PUBLIC hallpass_audit hallpass_store PRIVATE spdlog::spdlog)
hallpass_layer(wire TREES proxy/wire PUBLIC hallpass_grants)
hallpass_layer(actions TREES proxy/actions PUBLIC hallpass_wire)
hallpass_layer(net TREES proxy/net PUBLIC hallpass_grants)
hallpass_layer(http2 TREES proxy/http2 PUBLIC hallpass_net hallpass_wire PRIVATE PkgConfig::nghttp2)
hallpass_layer(dns TREES proxy/dns PUBLIC hallpass_net PRIVATE PkgConfig::cares)
hallpass_layer(proxy FOLDERS proxy TREES proxy/gate proxy/entry proxy/session proxy/gateway proxy/tls proxy/inspect
               PUBLIC hallpass_actions hallpass_http2 hallpass_dns hallpass_audit
               PRIVATE spdlog::spdlog OpenSSL::SSL ZLIB::ZLIB)
hallpass_layer(control TREES control PUBLIC hallpass_proxy hallpass_store hallpass_config hallpass_fleet_audit
               PRIVATE spdlog::spdlog OpenSSL::SSL PkgConfig::prometheus)
hallpass_layer(sandbox TREES sandbox PUBLIC hallpass_control PRIVATE PkgConfig::seccomp PkgConfig::netlink)

add_executable(hallpass)
hallpass_sources(hallpass TREES cli)
hallpass_embed_console(hallpass)
target_compile_definitions(hallpass PRIVATE HALLPASS_VERSION="${PROJECT_VERSION}")
target_link_libraries(hallpass PRIVATE hallpass_sandbox CLI11::CLI11 spdlog::spdlog)
include(cmake/package.cmake)

# Most of an idle proxy's resident memory is its code, so the layers that no request passes through are built for size.
foreach(target hallpass hallpass_sandbox hallpass_config hallpass_control hallpass_store hallpass_fleet_audit)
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
