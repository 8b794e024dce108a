#include "tests/end_to_end/fixture.hpp"

#include <openssl/evp.h>

#include <csignal>
#include <thread>

#include "tests/support/namespaces.hpp"

namespace hallpass::test {

void pause_briefly() { std::this_thread::sleep_for(30ms); }

std::string verdict(const HttpMessage& reply) {
  const auto reason = reply.field("Hallpass-Reason");
  return reason ? fmt::format("{} {}", reply.status(), *reason) : std::to_string(reply.status());
}

bool echoes(Connection& tunnel) {
  try {
    return tunnel.send("marco").read(5) == "marco";
  } catch (const ConnectionError&) {
    return false;
  }
}

std::string credentials(const Pass& pass) {
  const std::string plain = "agent:" + pass.token;
  std::string encoded((plain.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(encoded.data()),
                  reinterpret_cast<const unsigned char*>(plain.data()), static_cast<int>(plain.size()));
  return fmt::format("Proxy-Authorization: Basic {}\r\n", encoded);
}

void EndToEnd::start(const ServerOptions& options) {
  dns.emplace();
  for (const char* name : {"site.test", "www.site.test", "other.test"}) dns->add(name, {origin_address});
  server.configure(options, dns->port());
  server.start();
  pass = issue("job");
}

void EndToEnd::reload(const ServerOptions& options) {
  const auto policies = [this] { return server.records({{"type", "policy"}}).size(); };
  const std::size_t before = policies();
  server.configure(options, dns->port());
  server.process().signal(SIGHUP);
  ASSERT_TRUE(eventually([&] { return policies() > before; })) << server.process().err();
}

void EndToEnd::TearDown() {
  if (!server.started()) return;
  const Outcome end = server.stop(SIGTERM);
  EXPECT_EQ(end.status, 0) << end.err;
}

Pass EndToEnd::issue(std::string_view task, std::string_view members) {
  return server.issue(fmt::format(R"({{"task": "{}", "allow": [".site.test:1-65535"]{}{}}})", task,
                                  members.empty() ? "" : ", ", members));
}

Pass EndToEnd::allow(std::string_view rule) {
  return server.issue(fmt::format(R"({{"task": "narrow", "allow": ["{}"]}})", rule));
}

std::string EndToEnd::connect_head(std::string_view target, const std::optional<Pass>& as) const {
  return fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n{1}\r\n", target, credentials(as.value_or(pass)));
}

std::string EndToEnd::head(std::string_view method, std::string_view url, std::string_view fields,
                           const std::optional<Pass>& as) const {
  const std::string_view rest = url.substr(url.find("//") + 2);
  return fmt::format("{} {} HTTP/1.1\r\nHost: {}\r\n{}{}\r\n", method, url, rest.substr(0, rest.find('/')),
                     credentials(as.value_or(pass)), fields);
}

Connection EndToEnd::send(std::string_view bytes) {
  Connection client = server.dial();
  client.send(bytes);
  return client;
}

std::string EndToEnd::try_connect(std::string_view target, const std::optional<Pass>& as) {
  return try_connect(server, target, as);
}

std::string EndToEnd::try_connect(ServerProcess& node, std::string_view target, const std::optional<Pass>& as) {
  Connection client = node.dial();
  try {
    return verdict(client.send(connect_head(target, as)).read_head());
  } catch (const ConnectionError& error) {
    return error.what();
  }
}

Connection EndToEnd::tunnel(std::string_view target, const std::optional<Pass>& as) {
  Connection client = send(connect_head(target, as));
  if (const HttpMessage reply = client.read_head(); reply.status() != 200) throw std::runtime_error(reply.line());
  return client;
}

HttpMessage EndToEnd::get(std::string_view url, const std::optional<Pass>& as) {
  return send(head("GET", url, {}, as)).read_message();
}

int EndToEnd::queries_for(std::string_view name) {
  int count = 0;
  for (const auto& query : dns->queries()) count += query == name ? 1 : 0;
  return count;
}

void EndToEnd::expect_log_without_gaps() const {
  std::size_t next = 0;
  for (const Fields& record : server.records()) ASSERT_EQ(record.at("seq"), std::to_string(next++));
  EXPECT_GT(next, 0U);
}

void isolate_or_skip() {
  if (const auto entered = enter_private_namespaces(); !entered) GTEST_SKIP() << entered.error();
}

}  // namespace hallpass::test
