find_package(benchmark REQUIRED)

function(hallpass_bench name)
  cmake_parse_arguments(PARSE_ARGV 1 bench "" "" "SOURCES;LINK")
  add_executable(bench_${name} ${bench_SOURCES})
  hallpass_expose(bench_${name} bench)
  target_link_libraries(bench_${name} PRIVATE ${bench_LINK})
endfunction()

# These two share no code with the proxy that they measure.
hallpass_bench(load SOURCES load/client.cpp load/loop.cpp load/main.cpp load/origin.cpp LINK fmt::fmt)
hallpass_bench(relay SOURCES relay.cpp)

hallpass_bench(micro SOURCES micro.cpp prompt.cpp samples.cpp LINK hallpass_proxy benchmark::benchmark_main)
hallpass_bench(make_log SOURCES make_log.cpp samples.cpp LINK hallpass_audit hallpass_net)
