#pragma once

#include <csignal>

#include "tests/end_to_end/fixture.hpp"

namespace hallpass::test {

using testing::Not;

/// A server that inspects, trusts `identity` and `other_identity`, and has the secrets "api" and "git" for site.test.
class Inspecting : public EndToEnd {
 protected:
  static constexpr const char* secret = "sk-0123456789abcdefREAL";
  static constexpr const char* password = "git-password-98765";

  void SetUp() override {
    write_file(server.folder() / "origins.pem", identity.certificate_pem() + other_identity.certificate_pem());
    write_file(server.folder() / "api.key", fmt::format("{}\n", secret));
    write_file(server.folder() / "git.key", password);
  }

  /// `inspect` has further keys of that section.
  static ServerOptions options(std::string_view inspect = {}, std::string_view more = {}) {
    return {.more = fmt::format("inspect: {{enabled: true, upstream_ca_file: origins.pem, {}}}\n"
                                "secrets:\n"
                                "  api: {{file: api.key, hosts: [site.test], variable: API_KEY}}\n"
                                "  git: {{file: git.key, hosts: [site.test], basic_user: agent}}\n{}",
                                inspect, more)};
  }

  std::filesystem::path ca_file() const { return server.state_dir() / "trust/ca.pem"; }
  OriginOptions secure() const { return {.tls = &identity}; }
  Pass with_secret(std::string_view name = "api") {
    return issue("trusted", fmt::format(R"("secrets": ["{}"])", name));
  }

  /// TLS inside a tunnel, for a client that trusts the inspection CA alone.
  Connection inside(const std::string& target, const Pass& as) {
    Connection client = tunnel(target, as);
    client.connect_tls(target.substr(0, target.find(':')), ca_file());
    return client;
  }

  /// `fields` are whole lines.
  static std::string request(std::string_view line, std::string_view host, std::string_view fields = {}) {
    return fmt::format("{} HTTP/1.1\r\nHost: {}\r\n{}\r\n", line, host, fields);
  }
  static std::string post(std::string_view host, std::string_view body) {
    return request("POST /", host, fmt::format("Content-Length: {}\r\n", body.size())).append(body);
  }

  /// One request on a new inspected connection.
  HttpMessage ask(const std::string& target, const Pass& as, std::string_view line, std::string_view fields = {}) {
    return inside(target, as).send(request(line, target, fields)).read_message();
  }

  std::string whole_log() const {
    std::string log;
    for (const auto& file : server.audit_files()) log += read_file(file);
    return log;
  }

  /// Whatever a test has done, its log holds no secret, replays alike, and proves its last inspected decision.
  void TearDown() override {
    if (!server.started()) return;
    const Outcome end = server.stop(SIGTERM);
    EXPECT_EQ(end.status, 0) << end.err;
    for (const char* value : {secret, password}) EXPECT_THAT(whole_log() + end.out + end.err, Not(HasSubstr(value)));
    const Outcome replay = server.command({"audit", "replay"});
    EXPECT_EQ(replay.status, 0) << replay.out << replay.err;
    if (const auto decisions = server.records({{"via", "inspect"}}); !decisions.empty())
      expect_receipt(decisions.back());
  }

  void expect_receipt(const Fields& decision) const {
    const std::string receipt = server.folder() / "receipt.json";
    const std::string key = server.folder() / "log.pub";
    write_file(receipt, server.command({"audit", "prove", decision.at("id")}).out);
    write_file(key, server.command({"audit", "key"}).out);
    const Outcome verified = run_hallpass({"receipt", "verify", receipt, "--key", key});
    EXPECT_EQ(verified.status, 0) << verified.out << verified.err;
  }

  TlsIdentity identity{"site.test"};
  TlsIdentity other_identity{"other.test"};
};

}  // namespace hallpass::test
