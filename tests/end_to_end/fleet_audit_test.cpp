#include <array>
#include <atomic>
#include <csignal>
#include <thread>

#include "tests/end_to_end/fixture.hpp"
#include "tests/support/postgres.hpp"

namespace hallpass::test {
namespace {

/// Sends requests, each of which leaves a record, for as long as it lives and whether or not the node answers.
class RecordedLoad {
 public:
  void aim(const Pass& pass, std::uint16_t port) {
    thread_ = std::jthread([this, pass, port](const std::stop_token& stop) {
      const std::string request =
          fmt::format("CONNECT other.test:443 HTTP/1.1\r\nHost: other.test:443\r\n{}\r\n", credentials(pass));
      while (!stop.stop_requested()) {
        try {
          Connection::dial("127.0.0.1", port).send(request).read_head();
          ++answered_;
        } catch (const ConnectionError&) {
          pause_briefly();
        }
        std::this_thread::sleep_for(1ms);
      }
    });
  }
  void stop() { thread_ = {}; }

  bool goes_on() const {
    const int target = answered_ + 100;
    return eventually([&] { return answered_ >= target; });
  }

 private:
  std::atomic<int> answered_ = 0;
  std::jthread thread_;
};

class FleetAudit : public testing::Test {
 protected:
  void SetUp() override {
    if (!Postgres::installed()) GTEST_SKIP() << "PostgreSQL is not installed";
    database.emplace();
    dns.add("site.test", {origin_address});
    write_file(auditor / "hallpass.yaml", fmt::format("store: {{postgres: '{}'}}\n", database->uri()));
  }

  static std::string name(std::size_t node) { return fmt::format("proxy-{}", node); }

  Pass start(std::size_t node, const std::string& store = {}) {
    const std::string more =
        fmt::format("store: {{postgres: '{}', node: {}, {}}}\n", database->uri(), name(node), store);
    nodes[node].configure({.audit = "denials_per_second: 0, file_size: 64KiB", .more = more}, dns.port());
    nodes[node].start();
    return nodes[node].issue(fmt::format(R"({{"task": "job-{}", "allow": ["site.test:1-65535"]}})", node));
  }

  /// A command of someone who has the database's address and nothing else.
  Outcome audit(std::vector<std::string> words) const {
    words.insert(words.begin(), "audit");
    return run_hallpass(std::move(words), {{"HALLPASS_CONFIG", auditor / "hallpass.yaml"}});
  }

  std::string shipped(std::size_t node) const {
    return database->sql(fmt::format(
        "SELECT line FROM hallpass_audit.records JOIN hallpass_audit.logs ON id = log WHERE node = '{}' ORDER BY seq",
        name(node)));
  }

  std::string written(std::size_t node) const {
    std::string text;
    for (const auto& file : nodes[node].audit_files()) text += read_file(file);
    return text;
  }

  double metric(std::size_t node, const std::string& series) const {
    const std::string text = nodes[node].admin("GET", "/metrics").body;
    return std::stod(text.substr(text.find('\n' + series + ' ') + series.size() + 2));
  }

  /// Whether the database gets records that the node has yet to write.
  bool ships(std::size_t node) const {
    const double target = metric(node, "hallpass_audit_records");
    return eventually([&] {
      const double records = metric(node, "hallpass_audit_records");
      return records - metric(node, "hallpass_audit_unshipped_records") > target;
    });
  }

  std::optional<Postgres> database;
  DnsServer dns;
  TempDir auditor;
  std::array<ServerProcess, 3> nodes;
};

TEST_F(FleetAudit, NoRecordIsLostOrDoubledWhenANodeAndTheDatabaseAreKilledUnderLoad) {
  std::array<RecordedLoad, 3> loads;
  const auto start_under_load = [&](std::size_t node) {
    const Pass pass = start(node);
    loads[node].aim(pass, nodes[node].port());
  };
  for (std::size_t node = 0; node < nodes.size(); ++node) start_under_load(node);
  for (int round = 0; round < 2; ++round) {
    ASSERT_TRUE(loads[0].goes_on() && ships(0));
    nodes[0].stop(SIGKILL);
    loads[0].stop();
    start_under_load(0);
  }
  database->kill();
  for (const RecordedLoad& load : loads) EXPECT_TRUE(load.goes_on());
  EXPECT_TRUE(eventually([&] { return metric(1, "hallpass_audit_shipping_lag_seconds") > 1.5; }));
  EXPECT_GE(metric(1, "hallpass_audit_unshipped_records"), 100);
  nodes[2].stop(SIGKILL);
  loads[2].stop();
  database->start();
  start_under_load(2);
  for (std::size_t node = 0; node < nodes.size(); ++node) ASSERT_TRUE(ships(node));

  std::string keys;
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    loads[node].stop();
    const Outcome end = nodes[node].stop(SIGTERM);
    EXPECT_EQ(end.status, 0) << end.err;
    EXPECT_TRUE(shipped(node) + '\n' == written(node)) << name(node) << ' ' << end.err;
    keys += nodes[node].command({"audit", "key"}).out;
  }
  write_file(auditor / "keys", keys);
  const Outcome verified = audit({"verify", "--fleet", "--key", auditor / "keys"});
  EXPECT_EQ(verified.status, 0) << verified.err;
}

TEST_F(FleetAudit, TheCommandsCoverANodeThatNoLongerExists) {
  const Origin origin(echo);
  std::array<std::string, 2> keys;
  for (std::size_t node = 0; node < keys.size(); ++node) {
    const Pass pass = start(node);
    for (const std::string& target : {at(origin), at(origin, "other.test")}) {
      nodes[node]
          .dial()
          .send(fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n{1}\r\n", target, credentials(pass)))
          .read_head();
    }
    keys[node] = nodes[node].command({"audit", "key"}).out;
    ASSERT_EQ(nodes[node].stop(SIGTERM).status, 0);
    std::filesystem::remove_all(nodes[node].state_dir());
  }

  EXPECT_THAT(audit({"search", "--fleet", "--verdict", "deny"}).out,
              testing::MatchesRegex("proxy-0 [^\n]* job-0 [^\n]*\nproxy-1 [^\n]* job-1 [^\n]*\n"));
  const auto found = parse_lines(audit({"search", "--fleet", "--node", "proxy-1", "--verdict", "allow", "--json"}).out);
  ASSERT_EQ(found.size(), 1U);
  EXPECT_EQ(found[0].at("node"), "proxy-1");

  const Fields summary = parse_fields(audit({"summary", "--fleet", "--json"}).out);
  EXPECT_THAT(
      summary,
      testing::IsSupersetOf(Fields{
          {"totals.grants", "2"}, {"totals.allowed", "2"}, {"nodes.1.node", "proxy-1"}, {"nodes.1.denied", "1"}}));
  EXPECT_THAT(audit({"summary", "--fleet"}).out, testing::ContainsRegex("proxy-0 +1 +1 +0"));

  const Outcome receipt = audit({"prove", "--fleet", found[0].at("record.id")});
  EXPECT_THAT(receipt.err, HasSubstr("proxy-1"));
  write_file(auditor / "receipt", receipt.out);
  EXPECT_EQ(run_hallpass({"receipt", "verify", auditor / "receipt", "--key", keys[1]}).status, 0);
  EXPECT_EQ(run_hallpass({"receipt", "verify", auditor / "receipt", "--key", keys[0]}).status, 1);
  EXPECT_EQ(audit({"key", "--fleet", "--node", "proxy-1"}).out, keys[1]);

  write_file(auditor / "keys", audit({"key", "--fleet"}).out);
  EXPECT_EQ(audit({"verify", "--fleet", "--key", auditor / "keys"}).status, 0);
  EXPECT_EQ(audit({"verify", "--fleet", "--key", keys[0]}).status, 1);
  EXPECT_EQ(audit({"verify", "--fleet", "--key", keys[0], "--node", "proxy-0"}).status, 0);
  EXPECT_THAT(audit({"verify", "--fleet"}).out, HasSubstr("taken from the database"));
  EXPECT_EQ(parse_fields(audit({"prune", "--before", "2d", "--json"}).out).at("records"), "0");

  database->sql("UPDATE hallpass_audit.records SET line = replace(line, 'job-1', 'job-0')");
  const Outcome tampered = audit({"verify", "--fleet", "--json"});
  EXPECT_EQ(tampered.status, 1);
  EXPECT_THAT(tampered.err, testing::ContainsRegex("node proxy-1 .* has been changed"));
  EXPECT_EQ(parse_fields(tampered.out).at("logs.1.verified"), "false");
  EXPECT_EQ(audit({"prove", "--fleet", found[0].at("record.id")}).status, 1);
}

TEST_F(FleetAudit, ANodeShipsWithARoleOfItsOwn) {
  database->sql("CREATE ROLE shipper LOGIN");
  ASSERT_EQ(audit({"setup"}).status, 0);
  start(0, fmt::format("audit_postgres: '{}'", database->uri("shipper")));
  EXPECT_TRUE(
      eventually([&] { return nodes[0].process().err().contains("not being shipped: PostgreSQL: permission"); }));
  EXPECT_EQ(shipped(0), "");
  database->sql("GRANT hallpass TO shipper");
  EXPECT_EQ(nodes[0].stop(SIGTERM).status, 0);
  EXPECT_EQ(shipped(0) + '\n', written(0));
}

TEST_F(FleetAudit, MisuseIsRefusedAndNothingPassesForAnEmptyAnswer) {
  EXPECT_THAT(run_hallpass({"audit", "search", "--fleet"}).err, HasSubstr("store.postgres"));
  EXPECT_THAT(audit({"search", "--fleet"}).err, HasSubstr("no node has shipped"));
  ASSERT_EQ(audit({"setup"}).status, 0);
  EXPECT_EQ(audit({"verify", "--fleet"}).status, 1);
  EXPECT_EQ(audit({"search", "--fleet", "--node", "nobody"}).status, 1);
  write_file(auditor / "keys", "# none\n");
  for (const std::vector<std::string>& words : {std::vector<std::string>{"search", "--node", "proxy-0"},
                                                {"search", "--fleet", "--run", "last"},
                                                {"key", "--fleet", "--rotate"},
                                                {"verify", "--fleet", "--key", auditor / "keys"},
                                                {"prune", "--before", "soon"},
                                                {"prune"}}) {
    EXPECT_EQ(audit(words).status, 2) << testing::PrintToString(words);
  }
  database->kill();
  EXPECT_EQ(audit({"summary", "--fleet"}).status, 1);
}

}  // namespace
}  // namespace hallpass::test
