#include "audit/proof/receipt/gather.hpp"
#include "audit/proof/receipt/match.hpp"
#include "audit/proof/replay.hpp"
#include "tests/audit/held.hpp"

namespace hallpass::audit {
namespace {

using testing::Contains;
using testing::IsSupersetOf;
using Entries = boost::json::array;

class Receipts : public Holding<Evidence> {
 protected:
  std::string verdict_on(const std::string& text) { return error_of(verify_receipt(text, key)); }
  std::vector<std::string> story_of(const std::string& text) { return tell(must(verify_receipt(text, key))); }

  static Entries entries_of(const std::string& text) { return must(parse_record(text)).at("entries").as_array(); }

  static std::string edited(const std::string& text, const std::function<void(Entries&)>& edit) {
    Fields fields = must(parse_record(text));
    edit(fields["entries"].as_array());
    return boost::json::serialize(fields);
  }

  Result<std::string> of_task(const TaskQuery& query) {
    log->flush();
    TaskReceipt receipt(query);
    if (const auto added = receipt.add(directory); !added) return std::unexpected(added.error());
    return std::move(receipt).finish();
  }
};

TEST_F(Receipts, TellWhoApprovedAndWhatCameOfIt) {
  const Entered job = issue("job", {"a.example.com"});
  approval(job, "requested");
  fill(1500);
  approval(job, "approved");
  approval(job, "rejected", {{"id", "a_12"}, {"decided_by", "mallory"}});
  const std::string id = pass(job);
  EXPECT_THAT(story_of(receipt(id)), Contains(HasSubstr("The receipt has no outcome. That proves nothing")));
  close(id, {{"model_tokens", 9}});
  const std::string text = receipt(id);
  EXPECT_EQ(entries_of(text).size(), 6U);
  EXPECT_THAT(story_of(text),
              IsSupersetOf({HasSubstr("task job was allowed to do mcp:tool=delete_records at a.example.com:443/mcp"),
                            HasSubstr("alice approved this very request"), HasSubstr("issued by uid:1000"),
                            HasSubstr("status 200 and 12 bytes sent and 5 received in 0 ms, for 9 model tokens")}));
}

TEST_F(Receipts, AnApprovalOfAnotherRequestIsRefused) {
  const Entered job = issue("job", {"a.example.com"});
  const auto request = [](std::string_view field, const boost::json::value& value) {
    Fields inner;
    inner[field] = value;
    return Fields{{"request", inner}};
  };
  const std::vector<std::pair<Fields, std::string>> cases{
      {{{"grant", "g-other"}}, "another grant"},
      {request("host", "b.example.com"), "another host"},
      {request("port", 80), "another port"},
      {request("method", "PUT"), "another method or path"},
      {request("method", "CONNECT"), "another kind of request"},
      {request("path", "/"), "another method or path"},
      {request("actions", Entries{"mcp:tool=get"}), "another list of actions"},
      {request("actions", Entries()), "another list of actions"},
      {request("target_sha256", nullptr), "another target"},
      {request("body_sha256", "00"), "another body"},
      {{{"event", "rejected"}}, "which was rejected"},
      {{{"event", "expired"}}, "which was expired"},
      {{{"kind", "rules"}}, "not on record"}};
  int number = 0;
  for (const auto& [changes, complaint] : cases) {
    const Fields named{{"id", "a_" + std::to_string(++number)}};
    approval(job, "approved", changed(named, changes));
    EXPECT_THAT(verdict_on(receipt(pass(job, {{"approval", named.at("id")}}))), HasSubstr(complaint));
  }
  EXPECT_EQ(must(replay(directory)).differing, cases.size());
}

TEST_F(Receipts, AnAllowNeedsItsApprovalBeforeItAndUnspent) {
  const Entered job = issue("job", {"a.example.com"});
  const std::string early = pass(job);
  approval(job, "approved");
  log->flush();
  EXPECT_THAT(error_of(prove(directory, early)), HasSubstr("no answer to the approval a_1"));
  EXPECT_EQ(must(replay(directory)).differing, 1U);
  const Instant since = clock.now() + 1ms;
  const std::string first = pass(job);
  EXPECT_EQ(verdict_on(must(of_task({"job", since}))), "no error");
  approval(job, "approved");
  pass(job);
  EXPECT_THAT(verdict_on(must(of_task({"job", since}))), HasSubstr("which decision " + first + " had used up"));
  EXPECT_EQ(must(replay(directory)).differing, 2U);
  const Fields nameless{{"approval", nullptr}, {"facts", Fields{{"approval", "allowed"}}}};
  EXPECT_THAT(verdict_on(receipt(pass(job, nameless))), HasSubstr("names no approval"));
}

TEST_F(Receipts, AnApprovalOfRulesServesOtherRequestsUntilItsEnd) {
  const Entered job = issue("job", {"*.example.com"});
  approval(job, "approved",
           {{"until", format_instant(clock.now() + 10min)},
            {"rules", Entries{"mcp:tool=delete_records a.example.com/mcp"}}});
  pass(job);
  const std::string other = pass(job, {{"facts", Fields{{"body_sha256", "00"}}}});
  EXPECT_THAT(story_of(receipt(other)),
              IsSupersetOf({HasSubstr("whatever these rules cover"), HasSubstr("may have been another")}));
  EXPECT_EQ(must(replay(directory)).differing, 0U);
  EXPECT_THAT(verdict_on(receipt(pass(job, {{"host", "b.example.com"}}))), HasSubstr("which is for another"));
  EXPECT_THAT(verdict_on(receipt(pass(job, {{"actions", Entries{"mcp:tool=drop"}}}))), HasSubstr("or action"));
  clock.advance(12min);
  EXPECT_THAT(verdict_on(receipt(pass(job))), HasSubstr("another time"));
}

TEST_F(Receipts, OmissionsAndSplicesAreRefused) {
  const Entered job = issue("job", {"a.example.com"});
  const std::string id = approved_and_done(job);
  approval(job, "approved", {{"id", "a_2"}});
  const std::string twin = pass(job, {{"approval", "a_2"}});
  close(twin, {{"status", 500}});
  const std::string text = receipt(id);
  const Entries foreign = entries_of(receipt(twin));
  // The decision, the policy, the grant, the question, the answer and the close.
  const std::string unanswered = edited(text, [](Entries& all) { all.erase(all.begin() + 4); });
  EXPECT_THAT(verdict_on(unanswered), HasSubstr("not on record"));
  EXPECT_THAT(verdict_on(std::string(unanswered).replace(0, 6, R"({"v":1)")), HasSubstr("not on record"));
  EXPECT_THAT(verdict_on(edited(text, [&](Entries& all) { all[4] = foreign[3]; })), HasSubstr("not on record"));
  EXPECT_THAT(verdict_on(edited(text, [&](Entries& all) { all[5] = foreign[4]; })), HasSubstr("does not belong"));
  EXPECT_THAT(verdict_on(edited(text, [&](Entries& all) { all.insert(all.end(), {foreign[0], foreign[3]}); })),
              HasSubstr("does not belong"));
  EXPECT_THAT(story_of(edited(text, [](Entries& all) { all.pop_back(); })), Contains(HasSubstr("has no outcome")));
}

TEST_F(Receipts, HoldTheDenialThatCameMidway) {
  const Entered job = issue("job", {"a.example.com"});
  approval(job, "approved");
  const std::string id = pass(job);
  const Fields denial = changed(last, {{"id", ids.next(clock.now()).text()},
                                       {"verdict", "deny"},
                                       {"reason", "secret_in_request"},
                                       {"facts", Fields{{"objection", "secret_in_request"}}}});
  write(make_record("decision", changed(denial, {{"client", "127.0.0.1:5001"}})));
  write(make_record("decision", denial));
  close(id, {{"end", "secret_in_request"}});
  const Proven proven = must(verify_receipt(receipt(id), key));
  EXPECT_EQ(proven.requests.at(0).stops.size(), 1U);
  EXPECT_THAT(tell(proven), IsSupersetOf({HasSubstr("refused midway"), HasSubstr("ended as secret_in_request")}));
}

TEST_F(Receipts, ABodyMatchesOnlyByteForByte) {
  const Entered job = issue("job", {"a.example.com"});
  const Proven proven = must(verify_receipt(receipt(approved_and_done(job)), key));
  const auto of_body = [&](const std::string& body) { return error_of(match(proven, {.body = body})); };
  const auto of_target = [&](const std::string& target) { return error_of(match(proven, {.target = target})); };
  const std::string body(held_body);
  EXPECT_EQ(of_body(body), "no error");
  EXPECT_THAT(of_body("{\n\"count\":48}"), testing::EndsWith("not that of a request in the receipt"));
  EXPECT_THAT(of_body(body + "\r\n"), HasSubstr("without the newline at its end"));
  EXPECT_THAT(of_body("\uFEFF" + body), HasSubstr("byte order mark"));
  EXPECT_THAT(of_body("{\r\n\"count\":47}"), HasSubstr("with LF"));
  EXPECT_EQ(of_target("/mcp?x=1"), "no error");
  EXPECT_EQ(of_target("https://a.example.com/mcp?x=1"), "no error");
  for (const char* other : {"/mcp", "https://b.example.com/mcp?x=1", "http://a.example.com/mcp?x=1"}) {
    EXPECT_THAT(of_target(other), HasSubstr("target is not")) << other;
  }
  EXPECT_THAT(error_of(match(must(verify_receipt(receipt(allowed(job)), key)), {.body = ""})), HasSubstr("no digest"));
}

TEST_F(Receipts, OfATaskHoldItsDescendantsAndNoOther) {
  const Entered root = issue("root", {"a.example.com"});
  const Entered job = issue("job", {"a.example.com"}, &root);
  const Entered helper = issue("helper", {"a.example.com"}, &job);
  const std::string outside = allowed(root);
  allowed(issue("bystander", {"a.example.com"}));
  const std::string id = approved_and_done(helper);
  allowed(job);
  record(job, "b.example.com:443", Reason::host_not_allowed);
  write(grant_record("revoked", helper.grant, "bob"));
  const std::string text = must(of_task({"job"}));
  EXPECT_THAT(text, testing::AllOf(Not(HasSubstr("bystander")), Not(HasSubstr(outside))));
  const Proven proven = must(verify_receipt(text, key));
  EXPECT_THAT(tell(proven), IsSupersetOf({HasSubstr("2 requests allowed, 1 refused"), HasSubstr("revoked by bob"),
                                          HasSubstr("no outcome for 1"), HasSubstr("alice approved"),
                                          HasSubstr("does not prove that this is all")}));
  EXPECT_EQ(text_field(*must(match(proven, {.body = std::string(held_body)})).at(0)->decision, "id"), id);

  const boost::json::value foreign = entries_of(receipt(outside))[0];
  EXPECT_THAT(verdict_on(edited(text, [&](Entries& all) { all.push_back(foreign); })), HasSubstr("of another task"));
  Fields fields = must(parse_record(text));
  EXPECT_THAT(verdict_on(boost::json::serialize(changed(fields, {{"task", "helper"}}))), HasSubstr("of another task"));
  fields["more_logs"] = Entries{boost::json::value(fields)};
  EXPECT_THAT(verdict_on(boost::json::serialize(fields)), HasSubstr("twice"));
  EXPECT_THAT(error_of(of_task({"jo"})), HasSubstr("no signed record of the task jo"));
}

TEST_F(Receipts, OfATaskAreCompleteOnlyWithTheWholeLog) {
  const Entered job = issue("job", {"a.example.com"});
  fill(2);
  allowed(job);
  allowed(job);
  const std::string text = must(of_task({"job"}));
  EXPECT_THAT(story_of(text), Contains(HasSubstr("nothing is left out")));
  EXPECT_THAT(verdict_on(edited(text, [](Entries& all) { all.pop_back(); })), HasSubstr("does not belong"));
  EXPECT_THAT(verdict_on(edited(text, [](Entries& all) { all.back() = all.front(); })), HasSubstr("twice"));
  EXPECT_THAT(story_of(must(of_task({"job", clock.now()}))), Contains(HasSubstr("does not prove that this is all")));
}

TEST_F(Receipts, ManyRecordsShareOneProof) {
  const Entered job = issue("job", {"a.example.com"});
  const Entered other = issue("other", {"a.example.com"});
  for (int i = 0; i < 300; ++i) {
    allowed(job);
    if (i % 7 == 0) allowed(other);
  }
  const std::string text = must(of_task({"job"}));
  EXPECT_EQ(must(verify_receipt(text, key)).requests.size(), 300U);
  EXPECT_LT(must(parse_record(text)).at("proof").as_array().size(), 50U);
  const auto forged = [](Entries& all) {
    all.push_back(all.back());
    all.back().at("record").as_string().append(" ");
  };
  for (const std::string& bad : {edited(text, [](Entries& all) { all.erase(all.begin() + 9); }), edited(text, forged),
                                 edited(text, [](Entries& all) { all.back().at("index") = 1'000'000; }),
                                 edited(text, [](Entries& all) { all[9].at("record") = all[10].at("record"); })}) {
    EXPECT_THAT(verdict_on(bad), HasSubstr("not those of the signed log"));
  }
}

TEST_F(Receipts, OfATaskHaveALimit) {
  const Entered job = issue("job", {"a.example.com"});
  const Batch alert = make_record("alert", {{"grant", job.grant.id}, {"detail", std::string(1 << 20, 'x')}});
  for (int i = 0; i < 65; ++i) write(alert);
  EXPECT_THAT(error_of(of_task({"job"})), HasSubstr("prove it in parts"));
  clock.advance(1s);
  allowed(job);
  EXPECT_EQ(verdict_on(must(of_task({"job", clock.now()}))), "no error");
}

TEST_F(Receipts, OfATaskOutlastPruning) {
  const Entered root = issue("root", {"a.example.com"});
  const Entered job = issue("job", {"a.example.com"}, &root);
  approval(job, "approved");
  close_file(300);
  const std::string orphan = pass(job);
  allowed(job);
  options.max_size = 3000;
  tidy_until([](const Segment& oldest) { return oldest.first > 0; });
  EXPECT_EQ(must(verify_receipt(must(of_task({"job"})), key)).requests.size(), 1U);
  EXPECT_THAT(error_of(prove(directory, orphan)), HasSubstr("may have been pruned"));
  EXPECT_EQ(must(replay(directory)).differing, 0U);
}

}  // namespace
}  // namespace hallpass::audit
