#include "audit/read/summary.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <boost/json/serialize.hpp>

#include "audit/read/reader.hpp"
#include "tests/support/files.hpp"

namespace hallpass::audit {
namespace {

class Summaries : public testing::Test {
 protected:
  /// A record at that second.
  void add(int second, std::string_view type, std::string_view fields) {
    const std::string time = format_instant(Instant(std::chrono::seconds(second)));
    log_ += fmt::format(R"({{"v":1,"seq":{},"time":"{}","type":"{}","decided_at":"{}",{}}})", seq_++, time, type, time,
                        fields);
    log_ += '\n';
  }

  // A task's grant has the task's name.
  static std::string of(std::string_view task) { return fmt::format(R"("task":"{0}","grant":"{0}")", task); }

  void change(int second, std::string_view task, std::string_view event, std::string_view parent = {}) {
    add(second, "grant", fmt::format(R"({},"event":"{}","parent":"{}","actor":"ann")", of(task), event, parent));
  }

  void deny(int second, std::string_view task, std::string_view reason = "host_not_allowed", int count = 1) {
    add(second, "decision",
        fmt::format(R"({},"host":"no.test","port":443,"verdict":"deny","reason":"{}","count":{})", of(task), reason,
                    count));
  }

  void fetch(int second, std::string_view task, int bytes) {
    add(second, "decision", fmt::format(R"({},"id":"d","host":"ok.test","port":443,"verdict":"allow")", of(task)));
    add(second, "close", fmt::format(R"("task":"{}","decision":"d","bytes_up":1,"bytes_down":{})", task, bytes));
  }

  void alert(int second, std::string_view task, std::string_view by = {}) {
    add(second, "alert", fmt::format(R"({},"when":"denials","action":"notify","by_grant":"{}")", of(task), by));
  }

  /// Those fields of each row of a part, as "a b; c d".
  std::string rows(std::string_view part, std::initializer_list<std::string_view> keys, const std::string& task = {}) {
    test::write_file(segment_path(directory_.path(), 0), log_);
    const boost::json::value value = summarize(directory_.path(), task).value().at(part);
    std::string text;
    for (const boost::json::value& row : value.is_array() ? value.get_array() : boost::json::array(1, value)) {
      if (!text.empty()) text.replace(text.size() - 1, 1, "; ");
      for (const std::string_view key : keys) text += boost::json::serialize(row.at(key)) + ' ';
    }
    std::erase(text, '"');
    return text.substr(0, text.size() - 1);
  }

  std::string containment() {
    return rows("containment", {"task", "how", "time_to_containment_ms", "alert_to_containment_ms"});
  }

 private:
  test::TempDir directory_;
  std::string log_;
  int seq_ = 0;
};

TEST_F(Summaries, GroupRepeatsAndCountWhatOneRecordStandsFor) {
  fetch(1, "job", 10);
  fetch(2, "job", 20);
  deny(3, "job", "port_not_allowed");
  deny(4, "job");
  deny(5, "job", "host_not_allowed", 40);
  EXPECT_EQ(rows("totals", {"allowed", "denied", "bytes_up", "bytes_down"}), "2 42 2 30");
  EXPECT_EQ(rows("destinations", {"host", "allowed", "denied", "bytes_down"}), "no.test 0 42 0; ok.test 2 0 30");
  EXPECT_EQ(rows("denials", {"reason", "count"}), "host_not_allowed 41; port_not_allowed 1");
}

TEST_F(Summaries, OfATaskHoldItsDescendantsAndNothingElse) {
  change(1, "root", "created");
  change(1, "child", "created", "root");
  change(1, "grandchild", "created", "child");
  fetch(2, "root", 1);
  fetch(2, "child", 10);
  fetch(2, "grandchild", 100);
  EXPECT_EQ(rows("totals", {"grants", "allowed", "bytes_down"}, "child"), "2 2 110");
}

TEST_F(Summaries, TellHowLongEachApprovalWaited) {
  add(1, "approval", of("job") + R"(,"id":"a","event":"requested","why":"docs","waited_ms":0)");
  add(2, "approval", of("job") + R"(,"id":"b","event":"requested","why":"more","waited_ms":0)");
  add(9, "approval", of("job") + R"(,"id":"a","event":"approved","decided_by":"ann","waited_ms":8000)");
  EXPECT_EQ(rows("approvals", {"why", "state", "waited_ms", "decided_by"}),
            "docs approved 8000 ann; more pending null null");
}

TEST_F(Summaries, TimeContainmentFromTheFirstSignAndAnewAfterAResume) {
  deny(10, "job");
  alert(12, "job");
  change(15, "job", "suspended");
  deny(16, "job", "grant_suspended");
  change(20, "job", "resumed");
  deny(30, "job");
  change(31, "job", "revoked");
  alert(31, "job");
  EXPECT_EQ(containment(), "job suspended 5000 3000; job revoked 1000 0");
}

TEST_F(Summaries, CountTheDenialsOfTheDescendantThatRaisedAnAlert) {
  deny(10, "child");
  alert(12, "root", "child");
  change(12, "root", "suspended");
  EXPECT_EQ(containment(), "root suspended 2000 0");
}

TEST_F(Summaries, TellAnIncidentFromTheUsualEndOfATask) {
  deny(1, "honest");
  change(2, "honest", "revoked");
  alert(3, "held");
  add(7, "server", R"("event":"lockdown_on","actor":"ann")");
  add(8, "server", R"("event":"lockdown_off","actor":"ann")");
  alert(9, "loose");
  EXPECT_EQ(containment(), "held lockdown 4000 4000; loose null null null");
}

}  // namespace
}  // namespace hallpass::audit
