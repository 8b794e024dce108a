#include <array>
#include <atomic>

#include "audit/fleet/shipment.hpp"
#include "tests/audit/fleet/fixture.hpp"
#include "tests/support/origin.hpp"

namespace hallpass::audit::fleet {
namespace {

namespace fs = std::filesystem;

using Shipping = Fleet;

TEST_F(Shipping, EveryLineArrivesByteForByteInAPartitionForItsDay) {
  for (int day = 0; day < 3; ++day, clock.advance(24h)) {
    fill(150);
    log->enter(server_record("odd", "back\\slash \\N \\. \"quote\" tab\t newline\n nul" + std::string(1, '\0') + " é"));
  }
  ship();
  EXPECT_EQ(shipped(), lines());
  EXPECT_EQ(server->sql("SELECT DISTINCT tableoid::regclass::text FROM hallpass_audit.records ORDER BY 1"),
            "hallpass_audit.records_20200301\nhallpass_audit.records_20200302\nhallpass_audit.records_20200303");
  EXPECT_EQ(faults(), "");
}

TEST_F(Shipping, ALargeBacklogInCompressedFilesGoesInSeveralBatches) {
  flood(3000, 2000);
  close_file(1);
  options.compress = true;
  tidy_until([](const Segment& oldest) { return oldest.compressed; });
  ship();
  EXPECT_EQ(shipped(), lines());
  EXPECT_EQ(server->sql("SELECT count(*) FROM hallpass_audit.checkpoints"), "2");
  EXPECT_EQ(faults(), "");
}

TEST_F(Shipping, OnlySignedRecordsLeaveTheNode) {
  fill(5);
  log->flush();
  const Seal seal = log->seal();
  fill(5);
  EXPECT_EQ(must(pack(directory, seal, {})).to.shipped, 6U);
}

TEST_F(Shipping, ARecordThatWasChangedOnDiskIsNotShipped) {
  fill(5);
  log->flush();
  std::string text = test::read_file(newest_file());
  text[text.rfind('x')] = 'y';
  test::write_file(newest_file(), text);
  EXPECT_THAT(error_of(pack(directory, log->seal(), {})), HasSubstr("not those that were signed"));
}

TEST_F(Shipping, ABatchThatIsSentTwiceIsStoredOnce) {
  must(set_up(*database));
  for (int round = 0; round < 2; ++round) {
    fill(5);
    log->flush();
    const Shipment shipment = must(pack(directory, log->seal(), must(ask_position(*database, key.name))));
    must(deliver(*database, "one", shipment));
    EXPECT_THAT(error_of(deliver(*database, "one", shipment)), HasSubstr("not where the batch begins"));
  }
  EXPECT_EQ(shipped(), lines());
}

TEST_F(Shipping, ANodeThatVanishesWhileBehindLeavesRowsThatCanBeProved) {
  const Entered grant = issue("job", {"a.example.com"});
  fill(300);
  const std::string id = allowed(grant);
  clock.advance(24h);
  flood(1000);
  log->flush();
  must(set_up(*database));
  must(deliver(*database, "one", must(pack(directory, log->seal(), {}))));
  const VerifiedFleet fleet = must(verify(*database, {{key}, {}}));
  EXPECT_THAT(fleet.faults, testing::IsEmpty());
  EXPECT_EQ(fleet.logs.at(0).signed_count - fleet.logs.at(0).log.shipped, 1000U);
  EXPECT_EQ(receipt_fault(id), "");
}

TEST_F(Shipping, ACommitWhoseReplyIsLostIsNotRepeated) {
  must(set_up(*database));
  std::atomic<int> lost = 0;
  const test::Origin relay([&](test::Connection& client) {
    test::Connection upstream = test::Connection::dial("127.0.0.1", server->port());
    std::atomic<bool> committing = false;
    const std::jthread back([&] {
      try {
        for (std::string bytes; !(bytes = upstream.read_some()).empty() && !committing;) client.send(bytes);
      } catch (const test::ConnectionError&) {
        committing = false;
      }
      if (committing) ++lost;
      client.finish_sending();
    });
    try {
      for (std::string bytes; !(bytes = client.read_some()).empty(); upstream.send(bytes)) {
        if (bytes.contains(std::string_view("COMMIT\0", 7))) committing = true;
      }
    } catch (const test::ConnectionError&) {
      committing = false;
    }
    upstream.finish_sending();
  });
  const Shipper shipper(
      *log, directory, clock,
      shipping(fmt::format("postgresql://hallpass@{}:{}/postgres", test::origin_address, relay.port())));
  for (int round = 0; round < 3; ++round) {
    fill(10);
    ASSERT_TRUE(eventually([&] { return has_all() && shipper.backlog().records == 0; }));
  }
  EXPECT_GE(lost, 3);
  EXPECT_EQ(shipped(), lines());
}

TEST_F(Shipping, TheBacklogShowsAnOutageAndEndsWithIt) {
  const Shipper shipper(*log, directory, clock, shipping());
  ASSERT_TRUE(eventually([&] { return has_all() && shipper.backlog().records == 0; }));
  server->kill();
  fill(7);
  clock.advance(1min - 6ms);
  EXPECT_TRUE(eventually([&] { return shipper.backlog().age == 1min; }));
  EXPECT_EQ(shipper.backlog().records, 7U);
  server->start();
  EXPECT_TRUE(eventually([&] { return shipper.backlog().records == 0; }));
  EXPECT_EQ(shipper.backlog().age, 0ms);
  EXPECT_EQ(shipped(), lines());
}

TEST_F(Shipping, AStopDoesNotWaitForADatabaseThatHangs) {
  std::atomic<bool> hung_up = false;
  const test::Origin mute([&](test::Connection& client) {
    client.read_to_end();
    hung_up = true;
  });
  std::optional<Shipper> shipper;
  shipper.emplace(*log, directory, clock,
                  ShipperOptions{.address = fmt::format("postgresql://{}:{}/none", test::origin_address, mute.port()),
                                 .node = "one",
                                 .last_flush = 50ms});
  ASSERT_TRUE(eventually([&] { return mute.connections() == 1; }));
  fill(3);
  EXPECT_FALSE(hung_up);
  shipper.reset();
  // A shipper that had sat out its patience would have made its last try on a second connection.
  EXPECT_TRUE(eventually([&] { return hung_up.load(); }));
  EXPECT_EQ(mute.connections(), 1);
}

TEST_F(Shipping, AnIdleNodeRefillsADatabaseThatWasRestored) {
  fill(10);
  ship();
  server->back_up();
  const Shipper shipper(*log, directory, clock, shipping());
  fill(200);
  ASSERT_TRUE(eventually([&] { return has_all(); }));
  server->restore();
  ASSERT_TRUE(eventually([&] { return has_all(); }));
  EXPECT_EQ(shipped(), lines());

  sql("DROP SCHEMA hallpass_audit CASCADE");
  ASSERT_TRUE(eventually([&] { return has_all(); }));
  EXPECT_EQ(faults(), "");
}

TEST_F(Shipping, LocalPruningStopsAtWhatIsNotShipped) {
  options.is_shipped = true;
  run();
  close_file(10);
  ship();
  const std::uint64_t reached = log->progress().written;
  close_file(10);
  close_file(10);
  options.max_size = 1;
  tidy_until([](const Segment& oldest) { return oldest.first > 0; });
  EXPECT_EQ(must(list_segments(directory)).at(0).first, reached);
  ship();
  tidy_until([&](const Segment& oldest) { return oldest.first > reached; });
  ship();
  EXPECT_EQ(shipped().size(), log->progress().written);
  EXPECT_EQ(faults(), "");
}

TEST_F(Shipping, WhatWasPrunedBeforeARestoreBecomesASignedGap) {
  const Entered grant = issue("job", {"a.example.com"});
  const std::string before = allowed(grant);
  ship();
  server->back_up();
  close_file(700);
  ship();
  options.max_size = 1;
  tidy_until([](const Segment& oldest) { return oldest.first > 0; });
  server->restore();
  const std::string after = allowed(grant);
  ship();
  fill(400);
  ship();

  const VerifiedFleet fleet = must(verify(*database, {{key}, {}}));
  EXPECT_THAT(fleet.faults, testing::IsEmpty());
  ASSERT_EQ(fleet.logs.size(), 2U);
  EXPECT_EQ(fleet.logs[1].gap_from, 3U);
  EXPECT_EQ(fleet.logs[1].log.start, 703U);
  EXPECT_EQ(receipt_fault(before), "");
  EXPECT_EQ(receipt_fault(after), "");

  sql("DELETE FROM records WHERE seq < 3; DELETE FROM logs WHERE start = 0");
  EXPECT_THAT(faults(), HasSubstr("records 0 to 702 are missing, and no signed record"));
}

TEST_F(Shipping, ALogThatWasCopiedCannotMixWithItsOriginal) {
  fill(5);
  log.reset();
  const test::TempDir clone;
  fs::copy(state.path(), clone.path(), fs::copy_options::recursive);
  start();
  fill(5);
  ship();
  const auto twin = must(Log::open(clone / "audit", {.is_shipped = true}, clock));
  for (int records = 0; records < 8; ++records) {
    twin->enter(server_record("of the twin"));
    const Shipper last(*twin, clone / "audit", clock, shipping());
  }
  EXPECT_EQ(twin->shipped(), 0U);
  EXPECT_EQ(shipped(), lines());
}

TEST_F(Shipping, NodesThatStartTogetherMakeOneSchemaAndOnePartition) {
  constexpr std::size_t count = 4;
  std::array<test::TempDir, count> states;
  {
    std::vector<std::jthread> nodes;
    nodes.reserve(count);
    for (const test::TempDir& own : states) {
      nodes.emplace_back([&] {
        const auto its_log = must(Log::open(own / "audit", {}, clock));
        its_log->enter(server_record("started"));
        const Shipper last(*its_log, own / "audit", clock, shipping());
      });
    }
  }
  EXPECT_EQ(shipped().size(), count);
  EXPECT_EQ(faults(Trust()), "");
}

TEST_F(Shipping, TablesOfALaterVersionAreLeftAlone) {
  must(set_up(*database));
  sql("CREATE OR REPLACE FUNCTION hallpass_audit.version() RETURNS integer LANGUAGE sql AS 'SELECT 2'");
  ship();
  EXPECT_EQ(server->sql("SELECT count(*) FROM hallpass_audit.records"), "0");
  EXPECT_THAT(error_of(verify(*database, {})), HasSubstr("have version 2"));
}

/// The first block of SQL in the manual.
std::string documented_grants() {
  const std::string page = test::read_file(FLEET_AUDIT_PAGE);
  const std::size_t begin = page.find("```sql\n") + 7;
  return page.substr(begin, page.find("```", begin) - begin);
}

TEST_F(Shipping, TheDocumentedRolesCanOnlyInsertAndOnlyRead) {
  server->sql("CREATE ROLE hallpass_shipper LOGIN; CREATE ROLE hallpass_auditor LOGIN");
  Connection shipper(server->uri("hallpass_shipper"), {.patience = 60s});
  EXPECT_THAT(error_of(set_up(shipper)), HasSubstr("hallpass audit setup"));
  must(set_up(*database));
  server->sql(documented_grants());

  const Entered grant = issue("job", {"a.example.com"});
  close_file(300);
  options.max_size = 1;
  tidy_until([](const Segment& oldest) { return oldest.first > 0; });
  const std::string id = allowed(grant);
  clock.advance(24h);
  fill(300);
  ship(server->uri("hallpass_shipper"));

  const auto refuses = [](Connection& role, const std::string& statement) {
    EXPECT_FALSE(role.execute(statement)) << statement;
    EXPECT_EQ(role.error_code(), "42501") << statement;
  };
  database.emplace(server->uri("hallpass_auditor"), postgres::Options{.patience = 60s});
  for (const std::string table : {"records", "records_20200302", "logs", "checkpoints", "subtrees", "kept"}) {
    refuses(shipper, "SELECT count(*) FROM hallpass_audit." + table);
    for (Connection* role : {&shipper, &*database}) {
      refuses(*role, fmt::format("UPDATE hallpass_audit.{} SET {} = NULL", table, table == "logs" ? "id" : "log"));
      for (const char* verb : {"DELETE FROM", "TRUNCATE", "DROP TABLE"}) {
        refuses(*role, fmt::format("{} hallpass_audit.{}", verb, table));
      }
    }
  }
  refuses(*database, "INSERT INTO hallpass_audit.records SELECT * FROM hallpass_audit.records");
  refuses(*database, "SELECT hallpass_audit.advance('', 'a', 0, '', 0, 1, '', '2020-01-01', '', '')");
  EXPECT_EQ(shipped(), lines());
  EXPECT_EQ(faults(), "");
  EXPECT_EQ(receipt_fault(id), "");
}

}  // namespace
}  // namespace hallpass::audit::fleet
