#include "audit/record/json_record.hpp"
#include "tests/audit/fixture.hpp"

namespace hallpass::audit {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::IsEmpty;

class AfterACrash : public LogFixture {
 protected:
  DecisionId decide(Reason reason = Reason::allowed) {
    const DecisionId id = ids.next(clock.now());
    Batch batch;
    add(batch, DecisionRecord{.id = id, .decided_at = clock.now(), .task = "job", .reason = reason});
    EXPECT_TRUE(write(batch));
    return id;
  }

  void close(const DecisionId& id) {
    Batch batch;
    add(batch, CloseRecord{.decision = id});
    EXPECT_TRUE(write(batch));
  }

  std::string saved() const { return test::read_file(directory / "unfinished"); }

  /// Starts again from the file as it was then, which is what a crash before its next update leaves.
  void restart_from(const std::string& earlier) {
    log.reset();
    test::write_file(directory / "unfinished", earlier);
    start();
  }

  std::vector<std::string> crashed() const { return lines({.reason = "crashed"}); }

  DecisionIds ids;
};

TEST_F(AfterACrash, EachOpenAllowIsClosedWithWhatIsKnownOfIt) {
  options.file_size = 4096;
  start();
  const DecisionId old = decide();
  const DecisionId ended = decide();
  fill(30);
  ASSERT_TRUE(log->flush());
  const DecisionId recent = decide();
  const CloseRecord progress{old, "", Endpoint::parse("192.0.2.1:443"), 200, 7, 9, 1500ms};
  log->note_progress({&progress, 1});
  ASSERT_TRUE(log->flush());
  const std::string earlier = saved();
  close(ended);
  decide(Reason::host_not_allowed);

  restart_from(earlier + R"({"type":"clo)");
  EXPECT_THAT(
      crashed(),
      testing::UnorderedElementsAre(
          AllOf(HasSubstr(old.text()),
                HasSubstr(R"("task":"job","peer":"192.0.2.1:443","status":200,"bytes_up":7,)"
                          R"("bytes_down":9,"duration_ms":1500,"end":"crashed","lower_bound":true})")),
          AllOf(HasSubstr(recent.text()), HasSubstr(R"("task":"job","peer":null,"status":null,"bytes_up":0,)"))));
}

TEST_F(AfterACrash, AnotherDuringRecoveryClosesNothingTwice) {
  start();
  decide();
  log.reset();
  const std::string earlier = saved();
  for (int i = 0; i < 3; ++i) restart_from(earlier);
  EXPECT_EQ(crashed().size(), 1U);
}

TEST_F(AfterACrash, TheNewestFileStandsInForAStateThatIsMissingOrDamaged) {
  start();
  decide();
  close(decide());
  log.reset();
  std::filesystem::remove(directory / "unfinished");
  start();
  EXPECT_EQ(crashed().size(), 1U);
  for (const char* damaged : {"", "hallpass unfinished v1\n", "hallpass unfinished v1\n{\"tail\":99}\n"}) {
    const std::size_t before = crashed().size();
    decide();
    restart_from(damaged);
    EXPECT_EQ(crashed().size(), before + 1) << damaged;
  }
}

TEST_F(AfterACrash, UnsettledRecordsAreGivenUntilTheyAreSettled) {
  options.file_size = 4096;
  options.max_size = 4096;
  start();
  log->enter(server_record("stored"));
  ASSERT_TRUE(log->flush());
  const std::string earlier = saved();
  log->set_unsettled(true);
  log->enter(server_record("lockdown_on"));
  close(decide());
  log->enter(make_record("grant", {{"event", "revoked"}}));
  restart_from(earlier);
  for (int run = 0; run < 3; ++run) {
    EXPECT_THAT(log->take_unsettled(), ElementsAre(HasSubstr("lockdown_on"), HasSubstr("revoked")));
    log->set_unsettled(true);
    for (int i = 0; i < 30; ++i) close(decide());
    ASSERT_TRUE(log->flush());
    start();
  }
  log->set_unsettled(false);
  ASSERT_TRUE(log->flush());
  restart_from(saved());
  EXPECT_THAT(log->take_unsettled(), testing::Each(HasSubstr("pruned")));
  log->set_unsettled(false);
  start();
  EXPECT_THAT(log->take_unsettled(), IsEmpty());
}

}  // namespace
}  // namespace hallpass::audit
