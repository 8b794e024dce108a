// The steps of a request, each alone. A benchmark's label is its row in docs/performance.md.

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <random>

#include "base/system_clock.hpp"
#include "bench/samples.hpp"
#include "proxy/gate/registry.hpp"
#include "proxy/wire/http_head.hpp"

namespace hallpass::bench {
namespace {

constexpr std::string_view connect_head =
    "CONNECT api.example.com:443 HTTP/1.1\r\nHost: api.example.com:443\r\n"
    "Proxy-Authorization: Basic YnVpbGQtNDEyOmFuLWV4YW1wbGUtdGhhdC1pcy1hcy1sb25nLWFzLWEtcmVhbC10b2tlbi1pcw==\r\n"
    "User-Agent: curl/7.88.1\r\nProxy-Connection: Keep-Alive\r\n\r\n";
constexpr std::string_view get_head =
    "GET http://packages.example.org/simple/requests/ HTTP/1.1\r\nHost: packages.example.org\r\n"
    "Proxy-Authorization: Basic YnVpbGQtNDEyOmFuLWV4YW1wbGUtdGhhdC1pcy1hcy1sb25nLWFzLWEtcmVhbC10b2tlbi1pcw==\r\n"
    "User-Agent: pip/23.0.1\r\nAccept-Encoding: gzip, deflate\r\nAccept: application/json, text/html;q=0.1\r\n"
    "Connection: keep-alive\r\nCache-Control: max-age=0\r\n\r\n";
constexpr std::string_view reply_head =
    "HTTP/1.1 200 OK\r\nDate: Fri, 25 Dec 2026 10:00:00 GMT\r\nContent-Type: application/json\r\n"
    "Content-Length: 48211\r\nCache-Control: max-age=600, public\r\nETag: \"5f3a9c1e\"\r\n"
    "Vary: Accept-Encoding\r\n\r\n";

void parse_request(benchmark::State& state, std::string_view text) {
  wire::RequestHead head;
  for ([[maybe_unused]] auto _ : state) {
    const auto length = wire::head_length(text, 0, wire::max_head_size);
    if (length != text.size() || !wire::parse_request_head(text, head)) fail("a request was refused");
  }
  state.SetLabel(fmt::format("Parse a {} head of {} bytes", head.method, text.size()));
}
BENCHMARK_CAPTURE(parse_request, connect, connect_head);
BENCHMARK_CAPTURE(parse_request, get, get_head);

void parse_reply(benchmark::State& state) {
  wire::ReplyHead head;
  for ([[maybe_unused]] auto _ : state) {
    const auto length = wire::head_length(reply_head, 0, wire::max_reply_head_size);
    if (length != reply_head.size() || !wire::parse_reply_head(reply_head, false, head)) fail("a reply was refused");
  }
  state.SetLabel(fmt::format("Parse a reply's head of {} bytes", reply_head.size()));
}
BENCHMARK(parse_reply);

/// The first `count` of the items in an order that the processor cannot prefetch.
template <class T>
std::vector<T> some_of(std::vector<T> items, std::size_t count) {
  std::ranges::shuffle(items, std::minstd_rand());
  return {items.begin(), items.begin() + static_cast<std::ptrdiff_t>(count)};
}

struct Grants {
  explicit Grants(std::size_t count) {
    registry.publish(Policy{}, 0);
    Grant grant = sample_grant(10, SystemClock().now());
    for (std::size_t i = 0; i < count; ++i) {
      grant.id = new_id("g_");
      grant.token_hash = hash_token(tokens.emplace_back(new_token()));
      registry.publish(grant, i);
    }
  }

  Registry registry;
  std::vector<std::string> tokens;
};

void find_grant(benchmark::State& state) {
  // Kept, because a benchmark is entered many times while its iterations are counted out.
  static std::map<std::int64_t, Grants> kept;
  const Grants& grants = kept.try_emplace(state.range(0), state.range(0)).first->second;
  const std::vector<std::string> tokens = some_of(grants.tokens, state.range(1));
  std::size_t next = 0;
  for ([[maybe_unused]] auto _ : state) {
    if (grants.registry.by_token(hash_token(tokens[next])).grants.empty()) fail("a token was not found");
    if (++next == tokens.size()) next = 0;
  }
  state.SetLabel(fmt::format("Hash a token and find its grant: {} grants, {} in use", state.range(0), state.range(1)));
}
BENCHMARK(find_grant)->Args({100, 100})->Args({100'000, 100})->Args({100'000, 100'000});

void match_rules(benchmark::State& state) {
  const Instant now = SystemClock().now();
  const Policy policy;
  const Grant grant = sample_grant(state.range(0), now);
  const std::array chain{&grant};
  std::vector<Request> requests;
  requests.reserve(state.range(1));
  for (std::int64_t i = 0; i < state.range(1); ++i) requests.push_back(sample_request(i));
  requests = some_of(std::move(requests), state.range(1));
  std::size_t next = 0;
  for ([[maybe_unused]] auto _ : state) {
    if (!decide(policy, chain, requests[next], now).allowed()) fail("a request was denied");
    if (++next == requests.size()) next = 0;
  }
  state.SetLabel(fmt::format("Decide a request: {} rules, {} in use", state.range(0), state.range(1)));
}
BENCHMARK(match_rules)->Args({10, 10})->Args({10'000, 10})->Args({10'000, 10'000});

void format_records(benchmark::State& state) {
  const Instant now = SystemClock().now();
  const Grant grant = sample_grant(10, now);
  SampleTunnels tunnels({}, 0, grant, 1);
  audit::Batch batch;
  for ([[maybe_unused]] auto _ : state) {
    batch.clear();
    benchmark::DoNotOptimize(tunnels.add(batch, now));
  }
  state.SetLabel("Format a tunnel's two records");
}
BENCHMARK(format_records);

void write_records(benchmark::State& state) {
  std::string directory = std::filesystem::temp_directory_path() / "hallpass-micro-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) checked(-1, "mkdtemp");
  {
    const SystemClock clock;
    const auto log = must(audit::Log::open(directory + "/audit", {}, clock));
    const Grant grant = sample_grant(10, clock.now());
    SampleTunnels tunnels({}, 0, grant, 1);
    audit::Batch batch;
    while (state.KeepRunningBatch(state.range(0))) {
      batch.clear();
      for (std::int64_t i = 0; i < state.range(0); ++i) tunnels.add(batch, clock.now());
      // The last round waits for the log's own thread, whose work counts too.
      const bool last = state.iterations() >= state.max_iterations;
      if (!write(*log, batch) || (last && !log->flush())) fail("the log is not writable");
    }
  }
  std::filesystem::remove_all(directory);
  state.SetLabel(fmt::format("Format, write, hash and sync a tunnel's two records: {} to a write", state.range(0)));
}
BENCHMARK(write_records)->Arg(1)->Arg(32)->MeasureProcessCPUTime();

}  // namespace
}  // namespace hallpass::bench
