#pragma once

#include <array>
#include <atomic>
#include <csignal>
#include <future>

#include "tests/end_to_end/fixture.hpp"
#include "tests/support/postgres.hpp"

namespace hallpass::test {

/// Three nodes and their PostgreSQL. Each node reaches it at an address of its own, so that one can be cut off.
class Fleet : public EndToEnd {
 protected:
  void SetUp() override {
    if (!Postgres::installed()) GTEST_SKIP() << "PostgreSQL is not installed";
    database.emplace("127.0.0.1,127.0.1.1,127.0.1.2,127.0.1.3");
    dns.emplace();
    for (const char* name : {"site.test", "www.site.test", "other.test"}) dns->add(name, {origin_address});
    origin.emplace(echo);
  }

  void TearDown() override {
    for (ServerProcess* node : nodes) {
      if (!node->started()) continue;
      const Outcome replay = node->command({"audit", "replay"});
      EXPECT_EQ(replay.status, 0) << replay.out << replay.err;
      const Outcome end = node->stop(SIGTERM);
      EXPECT_EQ(end.status, 0) << end.err;
      EXPECT_THAT(end.err, testing::Not(HasSubstr("hunter2")));
    }
  }

  /// `store` has further keys of that section.
  void configure(std::size_t index, std::string_view store = "max_staleness: 30s") {
    const std::string address = database->uri("hallpass:hunter2", fmt::format("127.0.1.{}", index + 1));
    nodes.at(index)->configure(
        {.more = fmt::format("store: {{postgres: '{}', node: n{}, {}}}\n", address, index + 1, store)}, dns->port());
  }

  void start_nodes(std::string_view store = "max_staleness: 30s") {
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      configure(i, store);
      nodes[i]->start();
      nodes[i]->port();
    }
    pass = issue("job");
  }

  std::string try_at(ServerProcess& node, const Pass& as, std::string_view host = "site.test") {
    return try_connect(node, at(*origin, host), as);
  }

  /// Waits for that verdict at every node that runs.
  bool everywhere(const Pass& as, std::string_view wanted, std::string_view host = "site.test") {
    return std::ranges::all_of(nodes, [&](ServerProcess* node) {
      return !node->started() || eventually([&] { return try_at(*node, as, host) == wanted; });
    });
  }

  Connection tunnel_at(ServerProcess& node, const Pass& as) {
    Connection client = node.dial();
    const HttpMessage reply = client.send(connect_head(at(*origin), as)).read_head();
    if (reply.status() != 200 || !echoes(client)) throw std::runtime_error(reply.line());
    return client;
  }

  HttpMessage task_call(ServerProcess& node, const Pass& as, std::string_view method, std::string_view path,
                        std::string_view body = {}) {
    const std::string fields = fmt::format("Content-Length: {}\r\n", body.size());
    return node.dial()
        .send(head(method, fmt::format("http://hallpass.internal{}", path), fields, as))
        .send(body)
        .read_message();
  }

  static Pass pass_in(const HttpMessage& reply) {
    const Fields fields = parse_fields(reply.body);
    return {fields.at("id"), fields.at("token")};
  }

  static std::string path_of(const Pass& as, std::string_view rest = {}) {
    return fmt::format("/v1/grants/{}{}", as.id, rest);
  }

  static std::string shown(ServerProcess& node, const Pass& as, const std::string& field) {
    return parse_fields(node.admin("GET", path_of(as)).body).at(field);
  }

  /// Calls `work` with each node's index, all at once, and counts the answers.
  std::map<std::string, int> race(const std::function<std::string(std::size_t)>& work, std::size_t callers = 3) {
    std::vector<std::future<std::string>> calls;
    calls.reserve(callers);
    for (std::size_t i = 0; i < callers; ++i) calls.push_back(std::async(std::launch::async, work, i % nodes.size()));
    std::map<std::string, int> counts;
    for (auto& call : calls) ++counts[call.get()];
    return counts;
  }

  std::optional<Postgres> database;
  std::optional<Origin> origin;
  ServerProcess second;
  ServerProcess third;
  const std::array<ServerProcess*, 3> nodes{&server, &second, &third};
};

using Counts = std::map<std::string, int>;

}  // namespace hallpass::test
