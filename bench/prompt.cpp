// Reading a call to a model, as a part of bench_micro.

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include "bench/samples.hpp"
#include "proxy/actions/reader.hpp"

namespace hallpass::bench {
namespace {

constexpr std::size_t prompt_size = std::size_t{256} * 1024;

/// An agent's conversation of about `prompt_size`: in each turn a tool is called, and gives source code.
std::string conversation(std::size_t turns) {
  std::string body = R"({"model":"claude-sonnet-4-5","max_tokens":32000,"stream":true,"tools":[{"name":"Read",)"
                     R"("input_schema":{"type":"object","properties":{"path":{"type":"string"}}}}],"messages":[)";
  for (std::size_t turn = 1; turn <= turns; ++turn) {
    body += R"({"role":"assistant","content":[{"type":"tool_use","id":"toolu_01","name":"Read","input":{"path":)"
            R"("a.py"}}]},{"role":"user","content":[{"type":"tool_result","tool_use_id":"toolu_01","content":")";
    while (body.size() < prompt_size * turn / turns) body += R"(    total = add(total, row[\"amount\"], rate)\n)";
    body += turn < turns ? R"("}]},)" : R"("}]}]})";
  }
  return body;
}

void read_prompt(benchmark::State& state) {
  wire::RequestHead head;
  if (!wire::parse_request_head("POST /v1/messages?beta=true HTTP/1.1\r\nHost: api.anthropic.com\r\n"
                                "Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n",
                                head)) {
    fail("a request was refused");
  }
  const actions::Message message{head, "/v1/messages", "beta=true"};
  const std::string body = conversation(static_cast<std::size_t>(state.range(0)));
  for ([[maybe_unused]] auto _ : state) {
    const actions::Outcome outcome = actions::read_model(message)->read(body, true);
    if (!outcome || (*outcome)->actions.size() != 1) fail("a prompt was misread");
  }
  state.SetLabel(fmt::format("Read a prompt of 256 KiB in {} messages", 2 * state.range(0)));
}
BENCHMARK(read_prompt)->Arg(1)->Arg(50);

}  // namespace
}  // namespace hallpass::bench
