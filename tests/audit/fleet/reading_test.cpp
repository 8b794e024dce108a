#include "tests/audit/fleet/fixture.hpp"

namespace hallpass::audit::fleet {
namespace {

class FleetReading : public Fleet {
 protected:
  /// What `verify` says after the statements, which are then undone.
  std::string faults_after(const std::string& statements, const std::optional<Trust>& trust = {}) {
    sql("CREATE SCHEMA saved");
    constexpr std::array tables{"logs", "records", "checkpoints", "subtrees", "kept"};
    for (const char* table : tables) sql(fmt::format("CREATE TABLE saved.{0} AS TABLE {0}", table));
    sql(statements);
    std::string found = faults(trust);
    for (const char* table : tables) sql(fmt::format("DELETE FROM {0}; INSERT INTO {0} TABLE saved.{0}", table));
    sql("DROP SCHEMA saved CASCADE");
    return found;
  }

  void rotate_key() {
    const KeyPaths keys(directory, {});
    must(SigningKey::create(keys.next));
    ASSERT_TRUE(eventually([&] { return log->flush() && !std::filesystem::exists(keys.next); }));
  }

  /// Ships the log of another node, and returns its key.
  VerifierKey ship_other(const std::filesystem::path& key_file = {}) {
    const test::TempDir own;
    const auto other = must(Log::open(own / "audit", {.key_file = key_file}, clock));
    other->enter(server_record("started"));
    ShipperOptions as_two = shipping();
    as_two.node = "two";
    const Shipper last(*other, own / "audit", clock, as_two);
    return must(VerifierKey::parse(other->seal().key));
  }

  Pruned prune_before(int day) { return must(prune(*database, first_day + std::chrono::days(day), 0ms)); }
};

TEST_F(FleetReading, VerifyNamesEveryKindOfTampering) {
  fill(400);
  ship();
  const std::string change = "UPDATE records SET line = replace(line, 'xxx', 'xyx') WHERE seq = 200;";
  const std::string remark =
      "UPDATE records SET mark = ('x' || left(encode(sha256('\\x00' || convert_to(line, 'UTF8')), 'hex'), "
      "8))::bit(32)::int;";
  const std::string copy =
      "INSERT INTO records SELECT log, seq {}, time + '1 ms', mark, line FROM records WHERE seq = 7";
  const std::vector<std::pair<std::string, std::string>> cases{
      {change, "node one (" + key.name + "): record 200 has been changed"},
      {change + remark, "one of records 128 to 255"},
      {change + remark + "DELETE FROM subtrees", "a record has been changed"},
      {"UPDATE records SET time = time + '1 hour' WHERE seq = 9", "the time of record 9 has been changed"},
      {"DELETE FROM records WHERE seq = 17", "record 17 has been removed"},
      {"DELETE FROM records WHERE seq < 5", "records 0 to 4 have been removed"},
      {"DELETE FROM records WHERE seq > 390", "records 391 to 400 have been removed"},
      {"DELETE FROM records WHERE seq > 390; UPDATE logs SET shipped = 391", "checkpoint for its 391 records"},
      {"DELETE FROM records WHERE seq < 128; UPDATE logs SET first = 128, pruned_before = now()", "not by pruning"},
      {"DELETE FROM records WHERE seq < 128; UPDATE logs SET first = 128, start = 128", "no signed record says"},
      {fmt::format(fmt::runtime(copy), ""), "record 7"},
      {fmt::format(fmt::runtime(copy), "+ 1000"), "a row has been added as record 1007"},
      {"UPDATE subtrees SET hash = (SELECT root FROM logs) WHERE below = 384", "stored hash of records 256 to 383"},
      {"DELETE FROM checkpoints", "missing or damaged"},
      {"DELETE FROM logs", "401 rows belong to no log"},
      {"DELETE FROM logs; DELETE FROM records", "the database has no log " + key.name},
  };
  for (const auto& [statements, finding] : cases)
    EXPECT_THAT(faults_after(statements), HasSubstr(finding)) << statements;
  EXPECT_EQ(faults(), "");
  sql("ALTER TABLE records DROP CONSTRAINT records_pkey; INSERT INTO records SELECT * FROM records WHERE seq = 7");
  EXPECT_THAT(faults(), HasSubstr("record 7 is repeated"));
}

TEST_F(FleetReading, GivenKeysAloneAreTrusted) {
  ship();
  const VerifierKey second = ship_other();
  EXPECT_EQ(faults(Trust()), "");
  EXPECT_EQ(faults(Trust{{key, second}, {}}), "");
  EXPECT_THAT(faults(), testing::AllOf(HasSubstr("node two"), Not(HasSubstr("node one"))));
  EXPECT_THAT(must(verify(*database, {{key}, {}}, "one")).faults, testing::IsEmpty());

  // Whoever holds the second node's key signs the first one's log anew, and stores that key with it.
  const test::TempDir thief;
  const SigningKey stolen = must(SigningKey::create(thief / "key"));
  const VerifierKey third = ship_other(thief / "key");
  const std::string forged =
      must(Checkpoint::sign(stolen, key.name, must(Checkpoint::parse(log->checkpoint())).head)).note;
  must(database->query("UPDATE hallpass_audit.checkpoints SET note = $1, key = $2 WHERE key = $3",
                       {forged, stolen.verifier(key.name).text(), key.text()}));
  EXPECT_EQ(faults(Trust()), "");
  EXPECT_THAT(faults(Trust{{key, second, third}, {}}), HasSubstr("does not verify with a key that was given"));
}

TEST_F(FleetReading, OneKeyServesLogsThatShareItsSigningKey) {
  ship();
  ship_other(KeyPaths(directory, {}).own);
  EXPECT_EQ(faults(), "");
}

TEST_F(FleetReading, AnEarlierCheckpointExposesARollback) {
  fill(10);
  ship();
  const Checkpoint earlier = must(Checkpoint::parse(log->checkpoint()));
  fill(10);
  ship();
  const Checkpoint later = must(Checkpoint::parse(log->checkpoint()));
  EXPECT_EQ(faults(Trust{{key}, {earlier, later}}), "");
  EXPECT_THAT(faults_after("DELETE FROM records WHERE seq > 10; UPDATE logs SET shipped = 11", Trust{{key}, {later}}),
              HasSubstr("rolled back"));
  const SigningKey own = must(SigningKey::load(KeyPaths(directory, {}).own));
  EXPECT_THAT(faults(Trust{{key}, {must(Checkpoint::sign(own, key.name, {11, sha256("other")}))}}),
              HasSubstr("rewritten"));
}

TEST_F(FleetReading, SearchSelectsWhatItDoesOnTheNode) {
  const Entered job = issue("job", {"a.example.com"});
  const Entered other = issue("job-2", {"a.example.com"});
  allowed(job);
  const Instant middle = clock.now() + 1ms;
  record(job, "b.example.com:443", Reason::host_not_allowed);
  allowed(other);
  ship();
  for (const Query& query : {Query{.task = "job"}, Query{.type = "grant"}, Query{.verdict = "deny"},
                             Query{.reason = "allowed"}, Query{.since = middle}, Query{.until = middle},
                             Query{.host = must(Rule::parse("b.example.com", ListKind::deny))}}) {
    EXPECT_THAT(shipped(query), testing::AllOf(testing::Eq(lines(query)), Not(testing::IsEmpty())));
  }
  EXPECT_THAT(shipped({.task = "' OR true --"}), testing::IsEmpty());
  ship_other();
  EXPECT_EQ(shipped({}, "two").size(), 1U);
  EXPECT_THROW(shipped({}, "three"), std::runtime_error);
  EXPECT_FALSE((Found{"two", "origin", R"({"v":1},"node":"one","x":{})"}.json()));
}

TEST_F(FleetReading, AFollowerSeesEachRecordOnceEvenFromANodeThatIsLate) {
  fill(20);
  ship();
  Follower follower(5);
  const auto read = [&] {
    std::vector<std::string> nodes;
    while (must(follower.read(*database, [&](const Found& found) { nodes.emplace_back(found.node); }))) continue;
    return nodes;
  };
  EXPECT_EQ(read().size(), 5U);
  EXPECT_THAT(read(), testing::IsEmpty());
  flood(9000, 1);
  ship();
  EXPECT_EQ(read().size(), 9000U);
  clock.advance(-30min);
  ship_other();
  EXPECT_THAT(read(), testing::ElementsAre("two"));
}

TEST_F(FleetReading, AfterPruningTheRestVerifiesAndProves) {
  const Entered brief = issue("brief", {"a.example.com"});
  const std::string oldest = allowed(brief);
  fill(333);
  rotate_key();
  const VerifierKey rotated = must(verifier_key(directory, {}));
  Entered lasting = issue("lasting", {"a.example.com"});
  lasting.grant.expires_at += std::chrono::days(30);
  lasting.basis[1] = log->enter(grant_record("extended", lasting.grant, "uid:1000"));
  std::vector<std::string> decisions;
  for (int day = 1; day <= 4; ++day) {
    clock.advance(24h);
    fill(77 * day);
    decisions.push_back(allowed(lasting));
  }
  ship();
  const std::size_t total = shipped().size();

  const Pruned pruned = prune_before(2);
  EXPECT_THAT(pruned.partitions, testing::ElementsAre("records_20200301", "records_20200302"));
  EXPECT_EQ(shipped().size(), total - pruned.records);
  EXPECT_THAT(receipt_fault(oldest), HasSubstr("no decision"));
  EXPECT_THAT(must(verify(*database, {})).logs.at(0).pruned_until, testing::StartsWith("2020-03-02T"));
  for (int day = 2; day <= 5; ++day) {
    prune_before(day);
    EXPECT_EQ(faults(), "") << day;
    if (day < 5) {
      EXPECT_EQ(receipt_fault(decisions[static_cast<std::size_t>(day) - 1], rotated), "") << day;
    }
  }
  EXPECT_THAT(shipped(), testing::IsEmpty());
  EXPECT_EQ(server->sql("SELECT count(*) FROM hallpass_audit.kept WHERE line LIKE '%g-brief%'"), "0");

  // The node goes on, also with a day that has been dropped.
  fill(300);
  const std::string latest = allowed(lasting);
  ship();
  EXPECT_EQ(faults(), "");
  EXPECT_EQ(receipt_fault(latest, rotated), "");
  EXPECT_THAT(faults_after("DELETE FROM kept WHERE seq = 0"), HasSubstr("record 0, on which"));
  EXPECT_THAT(faults_after("UPDATE kept SET line = line || ' ' WHERE seq = 0"), HasSubstr("kept record 0 is not"));
  EXPECT_THAT(faults_after("UPDATE logs SET pruned_before = '2020-03-02'"), HasSubstr("not by pruning"));
}

TEST_F(FleetReading, PruningYieldsToAReaderAndLeavesAShipperGoing) {
  fill(10);
  clock.advance(24h);
  const Shipper shipper(*log, directory, clock, shipping());
  ASSERT_TRUE(eventually([&] { return has_all(); }));
  const std::jthread writer([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(20ms)) {
      fill(10);
      log->flush();
    }
  });
  Connection reader(server->uri(), {.patience = 60s});
  must(read_snapshot(reader, [&] {
    EXPECT_THAT(error_of(prune(*database, first_day + std::chrono::days(1), 0ms)), HasSubstr("try again"));
    return Result<void>();
  }));
  EXPECT_EQ(must(list_logs(*database)).at(0).first, 0U);
  EXPECT_EQ(prune_before(1).records, 11U);
  const std::uint64_t written = log->progress().written;
  EXPECT_TRUE(eventually([&] { return log->shipped() > written; }));
  EXPECT_EQ(faults(), "");
}

TEST_F(FleetReading, PruningTakesNothingThatIsNotOldAndADropByHandShows) {
  fill(10);
  clock.advance(24h);
  fill(10);
  ship();
  EXPECT_THAT(error_of(prune(*database, std::chrono::year(2200) / 1 / 1, 0ms)), HasSubstr("days that are over"));
  sql("UPDATE records SET time = time - interval '1 day' WHERE seq = 15");
  EXPECT_THAT(error_of(prune(*database, first_day + std::chrono::days(1), 0ms)), HasSubstr("nothing was pruned"));
  EXPECT_EQ(shipped().size(), 21U);
  sql("DROP TABLE records_20200301");
  EXPECT_THAT(faults(), HasSubstr("records 0 to 10 have been removed"));
}

}  // namespace
}  // namespace hallpass::audit::fleet
