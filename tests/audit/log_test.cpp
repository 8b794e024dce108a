#include <unistd.h>

#include <algorithm>
#include <thread>

#include "audit/record/json_record.hpp"
#include "audit/write/backlog.hpp"
#include "audit/write/echo.hpp"
#include "tests/audit/fixture.hpp"

namespace hallpass::audit {
namespace {

namespace fs = std::filesystem;
using AuditLog = LogFixture;

std::string line_of(const DecisionRecord& record) {
  Batch batch;
  add(batch, record);
  return "{" + batch.text;
}

DecisionRecord any_decision() { return {.id = DecisionIds().next(Instant(1s)), .decided_at = Instant(1s)}; }

TEST(Records, ADecisionHasEveryField) {
  const Destination destination = *Destination::parse("example.com:443");
  const std::vector<Address> addresses{*Address::parse("192.0.2.1"), *Address::parse("2001:db8::1")};
  const std::vector<std::uint64_t> basis{1, 7};
  DecisionRecord record{.decided_at = Instant(1500ms),
                        .task = "child",
                        .root_task = "job",
                        .grant = "g1",
                        .client = *Endpoint::parse("[::1]:5000"),
                        .via = "http",
                        .method = "GET",
                        .destination = &destination,
                        .path = "/a?key=secret#part",
                        .addresses = addresses,
                        .reason = Reason::rate_limited,
                        .rule = "*.com",
                        .policy = "sha256:00",
                        .basis = basis,
                        .facts = {.limit = "max_connections"},
                        .count = 3};
  record.id.characters.fill('a');
  EXPECT_EQ(line_of(record),
            R"({"type":"decision","id":"aaaaaaaaaaaaaaaaaaaaaaaaaaaa","decided_at":"1970-01-01T00:00:01.500Z",)"
            R"("task":"child","root_task":"job","grant":"g1","client":"[::1]:5000","via":"http","method":"GET",)"
            R"("host":"example.com","port":443,"path":"/a","addresses":["192.0.2.1","2001:db8::1"],"verdict":"deny",)"
            R"("reason":"rate_limited","rule":"*.com","policy":"sha256:00","basis":[1,7],)"
            R"("facts":{"limit":"max_connections"},"count":3})"
            "\n");
}

TEST(Records, WhatIsNotKnownIsNull) {
  const auto decision = must(parse_record(line_of(any_decision())));
  for (const char* key : {"task", "grant", "method", "host", "port", "path", "rule"}) {
    EXPECT_TRUE(decision.at(key).is_null()) << key;
  }
  Batch batch;
  add(batch, CloseRecord{.decision = any_decision().id, .bytes_up = 4, .duration = 9ms});
  EXPECT_THAT(batch.text, HasSubstr(R"("task":null,"peer":null,"status":null,"bytes_up":4,"bytes_down":0,)"
                                    R"("duration_ms":9,"end":"done"})"));
}

TEST(Records, AnyByteAtAnyPlaceGivesOneValidLine) {
  DecisionRecord record = any_decision();
  for (int byte = 0; byte < 256; ++byte) {
    for (const std::size_t size : {3U, 8U, 19U}) {
      for (std::size_t at = 0; at < size; ++at) {
        std::string rule(size, 'a');
        rule[at] = static_cast<char>(byte);
        record.rule = rule;
        const std::string line = line_of(record);
        ASSERT_EQ(line.find('\n'), line.size() - 1);
        const std::string expected = byte < 128 ? rule : std::string(rule).replace(at, 1, "\uFFFD");
        ASSERT_EQ(text_field(must(parse_record(line)), "rule"), expected);
      }
    }
  }
}

TEST(Records, ValidUtf8StaysAndTheRestIsReplaced) {
  EXPECT_THAT(server_record("e", "é€😀").text, HasSubstr("é€😀"));
  EXPECT_THAT(server_record("e", "\xC2\x9B\u2028").text, HasSubstr(R"(\u009b\u2028)"));
  for (const char* invalid : {"\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82", "\xE0\x80\x80"}) {
    EXPECT_TRUE(parse_record("{" + server_record("e", invalid).text));
  }
}

TEST(Records, NoPartOfATokenSurvivesEvenWhereAPathIsCut) {
  const std::string token = new_token();
  DecisionRecord record = any_decision();
  for (std::size_t before = 950; before < 1030; ++before) {
    const std::string path = std::string(before, '/') + token + std::string(5000, '/');
    record.path = path;
    const std::string line = line_of(record);
    ASSERT_THAT(line, Not(HasSubstr(token.substr(0, 12))));
    ASSERT_LT(line.size(), 1500U);
  }
  const std::string path = "/" + token;
  record.path = path;
  EXPECT_THAT(line_of(record), Not(HasSubstr(token)));
  EXPECT_THAT(server_record("reload_failed", "near " + token).text, Not(HasSubstr(token)));
}

TEST(Records, IdsAreDistinctAndSortByTime) {
  DecisionIds one;
  DecisionIds other;
  EXPECT_NE(one.next(Instant(5s)).text(), one.next(Instant(5s)).text());
  EXPECT_NE(one.next(Instant(5s)).text(), other.next(Instant(5s)).text());
  EXPECT_LT(one.next(Instant(5s)).text(), other.next(Instant(5001ms)).text());
}

TEST_F(AuditLog, ARecordIsInAPrivateFileOnceItCountsAsWritten) {
  start();
  ASSERT_TRUE(write(server_record("started")));
  EXPECT_EQ(test::read_file(directory / "00000000000000000000.jsonl"),
            R"({"v":1,"seq":0,"time":"2027-01-15T08:00:00.000Z","type":"server","event":"started"})"
            "\n");
  EXPECT_EQ(fs::status(newest_file()).permissions(), fs::perms(0600));
}

TEST_F(AuditLog, ThreadsAndRotationLeaveNoGap) {
  options.file_size = 4096;
  for (const auto sync : {std::optional<Duration>(5ms), std::optional<Duration>()}) {
    options.sync = sync;
    start();
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int i = 0; i < 4; ++i) threads.emplace_back([&] { fill(100); });
    threads.clear();
    EXPECT_TRUE(log->flush());
  }
  log.reset();
  EXPECT_EQ(lines().size(), 800U);
  expect_no_gaps();
  const auto segments = must(list_segments(directory));
  EXPECT_GT(segments.size(), 2U);
  for (const Segment& segment : segments) {
    if (const auto head = parse_head(test::read_file(segment.path))) {
      EXPECT_EQ(head->seq, segment.first);
    }
  }
}

TEST_F(AuditLog, TimeDoesNotGoBackAcrossARestart) {
  start();
  fill(1);
  log.reset();
  clock.advance(-1h);
  start();
  fill(1);
  EXPECT_THAT(lines(), testing::Each(HasSubstr("2027-01-15T08:00:00.001Z")));
}

TEST_F(AuditLog, ATornLastLineIsCutAndRecorded) {
  start();
  fill(2);
  log.reset();
  test::write_file(newest_file(), test::read_file(newest_file()) + R"({"v":1,"seq":2,"ti)");
  EXPECT_EQ(lines().size(), 2U);
  start();
  EXPECT_THAT(lines().at(2), HasSubstr(R"("event":"torn_line_cut","detail":"cut 18 bytes)"));
  expect_no_gaps();
}

TEST_F(AuditLog, ASecondWriterIsRefused) {
  start();
  EXPECT_THAT(error_of(Log::open(directory, options, clock)), HasSubstr("another hallpass is writing"));
}

TEST_F(AuditLog, AFullDiskRefusesWritesUntilThereIsRoomToSpare) {
  start();
  fill(3);
  const std::string before = test::read_file(newest_file());
  {
    const SizeLimit full(before.size() + 1000);
    Batch batch;
    for (int i = 0; i < 10; ++i) add(batch, any_decision());
    EXPECT_FALSE(write(batch));
    EXPECT_FALSE(log->writable());
    EXPECT_EQ(log->enter(server_record("held")), 13U);
    EXPECT_FALSE(log->flush());
    EXPECT_FALSE(write(server_record("would_fit")));
    EXPECT_EQ(test::read_file(newest_file()), before);
    clock.advance(90s);
  }
  ASSERT_TRUE(eventually([&] { return log->writable(); }));
  fill(1);
  EXPECT_THAT(lines().at(13), HasSubstr(R"("event":"held")"));
  EXPECT_THAT(lines().at(15), testing::AllOf(HasSubstr(R"("event":"recovered")"), HasSubstr(R"("outage_ms":90000)")));
  EXPECT_EQ(lines().size(), 17U);
  expect_no_gaps();
}

TEST_F(AuditLog, AFileRemovedUnderTheServerStopsTheLog) {
  options.sync.reset();
  start();
  fs::remove(newest_file());
  EXPECT_FALSE(write(server_record("lost")));
  EXPECT_FALSE(log->flush());
  EXPECT_FALSE(log->writable());
}

TEST_F(AuditLog, AFileEmptiedUnderTheServerStopsTheLog) {
  options.sync.reset();
  start();
  fill(1);
  fs::resize_file(newest_file(), 0);
  EXPECT_FALSE(write(server_record("lost")));
  EXPECT_FALSE(log->flush());
}

TEST_F(AuditLog, SeekingFindsEveryRecordByNumberAndByTime) {
  const Instant begin = clock.now();
  options.file_size = 200'000;
  start();
  for (int part = 0; part < 3; ++part) {
    fill(1100);
    log->flush();
  }
  ASSERT_TRUE(write(server_record("long", std::string(400'000, 'x'))));
  fill(1);
  log.reset();
  Reader reader = must(Reader::open(directory));
  for (std::uint64_t seq = 0; seq < 3300; seq += 55) {
    reader.seek(seq);
    ASSERT_EQ(parse_head(reader.next().value_or("")).value_or(Head{}).seq, seq);
    reader.seek(begin + Duration(seq + 1));
    ASSERT_EQ(parse_head(reader.next().value_or("")).value_or(Head{}).seq, seq);
  }
  EXPECT_EQ(must(find_end(directory)).next_seq, 3302U);
  reader.seek(std::uint64_t{3302});
  EXPECT_FALSE(reader.next());
}

TEST_F(AuditLog, SearchAppliesEveryCondition) {
  start();
  const auto request = [&](std::string_view task, std::string_view where, Reason reason) {
    const Destination destination = *Destination::parse(where);
    DecisionRecord record = any_decision();
    record.task = task;
    record.destination = &destination;
    record.reason = reason;
    Batch batch;
    add(batch, record);
    clock.advance(1min);
    ASSERT_TRUE(write(batch));
  };
  request("job", "a.example.com:443", Reason::allowed);
  request("job", "example.org:22", Reason::host_not_allowed);
  request("job-2", "b.example.com:80", Reason::port_not_allowed);
  EXPECT_EQ(lines({.task = "job"}).size(), 2U);
  EXPECT_EQ(lines({.type = "close"}).size(), 0U);
  EXPECT_EQ(lines({.host = must(Rule::parse("*.example.com", ListKind::deny))}).size(), 2U);
  EXPECT_EQ(lines({.task = "job", .verdict = "deny"}).size(), 1U);
  EXPECT_THAT(lines({.since = clock.now() - 1min, .until = clock.now()}), testing::ElementsAre(HasSubstr(".org")));
  EXPECT_THAT(describe(lines({.reason = "port_not_allowed"}).at(0)),
              HasSubstr("deny   job-2 - b.example.com:80 port_not_allowed"));
}

TEST(Backlog, AWaiterHearsOnceOfItsOwnRecordsOrOfAFailure) {
  const test::ManualClock clock;
  Backlog backlog({.next_seq = 5}, clock);
  std::string heard;
  backlog.when_written([&] { heard += 'a'; });
  EXPECT_EQ(backlog.enter(server_record("one")), 5U);
  backlog.when_written([&] { heard += 'b'; });
  backlog.enter(server_record("two"));
  backlog.when_written([&] { heard += 'c'; });
  EXPECT_EQ(heard, "a");
  backlog.acknowledge(6);
  EXPECT_EQ(heard, "ab");
  backlog.fail("no room");
  backlog.when_written([&] { heard += 'd'; });
  EXPECT_EQ(heard, "abcd");
  backlog.acknowledge(7);
  EXPECT_EQ(heard, "abcd");
}

TEST(Backlog, OneThatNothingTakesFailsTheLogAndKeepsItsLines) {
  const test::ManualClock clock;
  Backlog backlog({}, clock);
  const Batch large = server_record("filler", std::string(std::size_t{1} << 20, 'x'));
  for (int i = 0; i < 16; ++i) {
    EXPECT_FALSE(backlog.is_long());
    backlog.enter(large);
  }
  EXPECT_TRUE(backlog.is_long());
  const std::jthread watcher([&] { backlog.watch(); });
  EXPECT_TRUE(eventually([&] { return !backlog.writable(); }));
  backlog.close();
  std::string lines;
  EXPECT_EQ(backlog.take(lines), 16U);
  EXPECT_EQ(std::ranges::count(lines, '\n'), 16);
}

TEST(Echo, AStalledReaderCostsLinesThatAreCounted) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  std::uint64_t dropped = 0;
  std::atomic<std::uint64_t> received = 0;
  std::thread reader;
  {
    Echo echo(ends[1], 1000);
    for (int i = 0; i < 5000; ++i) echo.offer(std::string(99, 'x') + '\n');
    reader = std::thread([&] {
      std::array<char, 4096> chunk{};
      for (ssize_t got = 0; (got = read(ends[0], chunk.data(), chunk.size())) > 0;) {
        received += static_cast<std::uint64_t>(std::count(chunk.begin(), chunk.begin() + got, '\n'));
      }
    });
    EXPECT_TRUE(eventually([&] { return (dropped += echo.take_dropped()) + received == 5000; }));
  }
  close(ends[1]);
  reader.join();
  close(ends[0]);
  EXPECT_GT(dropped, 0U);
}

}  // namespace
}  // namespace hallpass::audit
