#include "audit/proof/receipt.hpp"

#include <boost/json/serialize.hpp>

#include "audit/proof/keys.hpp"
#include "audit/proof/replay.hpp"
#include "audit/proof/verify.hpp"
#include "audit/record/json_record.hpp"
#include "grants/terms/json.hpp"
#include "tests/audit/evidence.hpp"

namespace hallpass::audit {
namespace {

namespace fs = std::filesystem;

TEST_F(Evidence, AReceiptTellsItsChainAndNothingOfOtherTasks) {
  const Entered parent = issue("parent", {"*.example.com"});
  const Entered bystander = issue("bystander", {"a.example.com"});
  const Entered child = issue("child", {"a.example.com"}, &parent);
  fill(200);
  allowed(bystander);
  const std::string text = receipt(allowed(child));
  EXPECT_THAT(text, Not(HasSubstr("bystander")));
  log.reset();
  fs::remove_all(directory);
  const Proven proven = must(verify_receipt(text, key));
  EXPECT_TRUE(proven.decided_again);
  EXPECT_THAT(tell(proven), testing::IsSupersetOf({HasSubstr("task child was allowed to reach a.example.com:443"),
                                                   HasSubstr("through an HTTP tunnel."),
                                                   HasSubstr("task child was delegated from grant g-parent"),
                                                   HasSubstr("task parent was issued by uid:1000")}));
}

TEST_F(Evidence, AChangedReceiptIsRefused) {
  const Entered parent = issue("parent", {"*.example.com"});
  const std::string text = receipt(allowed(issue("child", {"a.example.com"}, &parent)));
  const auto after = [&](auto edit) {
    boost::json::object changed = must(parse_record(text));
    edit(changed["entries"].as_array());
    return error_of(verify_receipt(boost::json::serialize(changed), key));
  };
  EXPECT_THAT(after([](auto& entries) { entries.pop_back(); }), HasSubstr("it lacks record 1"));
  EXPECT_THAT(after([](auto& entries) { entries.push_back(entries.back()); }), HasSubstr("twice"));
  EXPECT_THAT(after([](auto& entries) { entries.erase(entries.begin()); }), HasSubstr("not a decision"));
  EXPECT_THAT(after([](auto& entries) { entries.resize(100'001); }), HasSubstr("over 100000 entries"));
  EXPECT_THAT(after([](auto& entries) { entries.clear(); }), HasSubstr("not a decision"));
  for (std::size_t at = 0; at < text.size(); at += 7) {
    std::string changed = text;
    changed[at] ^= 1;
    EXPECT_FALSE(verify_receipt(changed, key)) << at;
  }
}

TEST_F(Evidence, ASignedDecisionThatItsGroundsDoNotBearOutIsRefused) {
  const Entered parent = issue("parent", {"b.example.com"});
  Entered child = issue("child", {"a.example.com"}, &parent);
  EXPECT_THAT(error_of(verify_receipt(receipt(allowed(child)), key)), HasSubstr("grants give exceeds_parent"));
  child.basis.pop_back();
  EXPECT_THAT(error_of(verify_receipt(receipt(allowed(child)), key)), HasSubstr("lacks grant g-parent"));
  const std::string id = record(parent, "b.example.com:443", Reason::allowed, "10.0.0.1", {.limit = "any"});
  EXPECT_THAT(error_of(verify_receipt(receipt(id), key)), HasSubstr("grants give address_blocked"));
  EXPECT_EQ(must(replay(directory)).differing, 3U);
}

TEST_F(Evidence, ProveFindsARecordWrittenLongAfterItsIdAndNoOther) {
  const std::string id = record(issue("job", {}), "example.com:443", Reason::host_not_allowed, nullptr, {}, 5s);
  EXPECT_THAT(tell(must(verify_receipt(receipt(id), key))).at(0), HasSubstr("was refused example.com:443"));
  EXPECT_THAT(error_of(prove(directory, ids.next(clock.now()).text())), HasSubstr("has no decision"));
  EXPECT_THAT(error_of(prove(directory, "17")), HasSubstr("28 hex digits"));
}

TEST_F(Evidence, ReplayAgreesWithEveryKindOfDecision) {
  const std::string token = "hp_" + std::string(43, 'a');
  const Entered job = issue("job", {"*.example.com", public_address, token + ".example.org"});
  const Machine machine{.addresses = {Address::parse(public_address).value_or(Address())}};
  const Opening other_name{true, *Host::parse("b.example.com")};
  const Opening no_tls{};
  const Opening unreadable{.tls = true, .unreadable = true};
  allowed(job);
  record(job, "example.org:443", Reason::host_not_allowed);
  record(job, "a.example.com:443", Reason::address_blocked, "10.0.0.1");
  record(job, "a.example.com:443", Reason::address_blocked, public_address, {.machine = &machine});
  record(job, "a.example.com:443", Reason::dns_failed);
  record(job, "a.example.com:443", Reason::overloaded);
  record(job, "a.example.com:443", Reason::rate_limited, nullptr, {.limit = "max_connections"});
  record(job, "a.example.com:80", Reason::host_mismatch, nullptr, {.claimed_host = "example.org"});
  record(job, "a.example.com:443", Reason::sni_mismatch, nullptr, {.opening = &other_name});
  record(job, "a.example.com:80", Reason::protocol_mismatch, nullptr, {.opening = &no_tls});
  record(job, "hp_" + std::string(43, 'b') + ".example.org:443", Reason::host_not_allowed);
  record(job, "8.8.8.8:443", Reason::sni_mismatch, public_address, {.opening = &unreadable});
  record({}, "a.example.com:443", Reason::token_missing);
  clock.advance(2h);
  record(job, "a.example.com:443", Reason::grant_expired);
  const Replayed result = must(replay(directory));
  EXPECT_EQ(result.replayed, 12U);
  EXPECT_EQ(result.differing, 0U);
  EXPECT_EQ(result.skipped, 2U);
}

TEST_F(Evidence, ReplayTakesAnObjectionAndAFailedLookupFromTheFacts) {
  const Entered job = issue("job", {"a.example.com"});
  record(job, "a.example.com:443", Reason::path_not_allowed, nullptr, {.objection = "path_not_allowed"});
  record(job, "b.example.com:443", Reason::host_not_allowed, nullptr, {.objection = "host_mismatch"});
  record(job, "a.example.com:443", Reason::dns_timeout, nullptr, {.lookup = "dns_timeout"});
  EXPECT_EQ(must(replay(directory)).differing, 0U);

  const auto fault = [&](Reason reason, const char* address, const Facts& facts) {
    return error_of(verify_receipt(receipt(record(job, "a.example.com:443", reason, address, facts)), key));
  };
  EXPECT_THAT(fault(Reason::allowed, public_address, {.objection = "host_mismatch"}), HasSubstr("give host_mismatch"));
  EXPECT_THAT(fault(Reason::dns_failed, nullptr, {.lookup = "dns_timeout"}), HasSubstr("give dns_timeout"));
  EXPECT_THAT(fault(Reason::allowed, "10.0.0.1", {.lookup = "allowed"}), HasSubstr("give address_blocked"));
  EXPECT_THAT(fault(Reason::allowed, public_address, {.objection = "no_such_reason"}), HasSubstr("malformed"));
}

TEST_F(Evidence, ReplayAgainstAnotherPolicyGroupsWhatWouldChange) {
  const Entered one = issue("one", {"*.example.com"});
  allowed(one);
  allowed(one);
  record(one, "b.example.com:443", Reason::allowed, public_address);
  allowed(issue("two", {"*.example.com"}));
  const Policy stricter{.deny = rules({"a.example.com"}, ListKind::deny)};
  const Replayed result = must(replay(directory, &stricter));
  EXPECT_EQ(result.differing, 3U);
  EXPECT_EQ(result.differences.size(), 2U);
  EXPECT_EQ(result.differences.at({"one", "a.example.com", "allowed", "denied_by_rule"}).requests, 2U);
}

TEST_F(Evidence, ReplayDecidesMethodsAndPathsUnlessTheRecordLostThem) {
  policy.inspect = true;
  policy_seq = log->enter(policy_record(policy));
  const Entered job = issue("job", {"GET a.example.com/f/*/raw"});
  const std::string long_path = "/f/" + std::string(2000, 'x') + "/raw";
  via = "inspect";
  line = {"GET", "/f/x/raw"};
  allowed(job);
  line = {"PUT", "/f/x/raw"};
  record(job, "a.example.com:443", Reason::method_not_allowed);
  line = {"GET", "/f/x/raw#/.."};
  record(job, "a.example.com:443", Reason::path_not_allowed);
  line = {"GET", long_path};
  allowed(job);
  const Replayed result = must(replay(directory));
  EXPECT_EQ(result.differing, 0U);
  EXPECT_EQ(result.skipped, 2U);

  record(job, "b.example.com:443", Reason::allowed, public_address);
  line = {"GET", "/other"};
  allowed(job);
  EXPECT_EQ(must(replay(directory)).differing, 2U);
}

TEST_F(Evidence, ReplayAgainstAnotherPolicyKeepsTheLockdownOfItsTime) {
  policy.lockdown = true;
  policy_seq = log->enter(policy_record(policy));
  record(issue("job", {"a.example.com"}), "a.example.com:443", Reason::lockdown);
  const Policy open;
  const Replayed result = must(replay(directory, &open));
  EXPECT_EQ(result.replayed, 1U);
  EXPECT_EQ(result.differing, 0U);
}

TEST_F(Evidence, CompressedFilesVerifyProveAndReplay) {
  const Entered job = issue("job", {"a.example.com"});
  const std::string id = allowed(job);
  close_file(3000);
  allowed(job);
  const auto before = lines();
  options.compress = true;
  tidy_until([](const Segment& oldest) { return oldest.compressed; });
  EXPECT_EQ(lines(), before);
  start();
  EXPECT_TRUE(must(verify_receipt(receipt(id), key)).decided_again);
  EXPECT_EQ(must(replay(directory)).replayed, 2U);
  EXPECT_EQ(error_of(verify(directory, key)), "no error");
  const fs::path gzip = must(list_segments(directory)).at(0).path;
  fs::resize_file(gzip, fs::file_size(gzip) / 2);
  EXPECT_THAT(error_of(verify(directory, key)), HasSubstr("cannot decompress"));
}

TEST_F(Evidence, PruningKeepsWhatRemainingAndFutureDecisionsRelyOn) {
  const std::string pruned = allowed(issue("forgotten", {"a.example.com"}));
  fill(300);
  run();
  const Entered parent = issue("parent", {"*.example.com"});
  const Entered child = issue("child", {"a.example.com"}, &parent);
  const Entered idle = issue("idle", {"a.example.com"});
  close_file(300);
  const Checkpoint witnessed = must(Checkpoint::parse(log->checkpoint()));
  const std::string remaining = allowed(child);
  options.max_size = 2000;
  tidy_until([](const Segment& oldest) { return oldest.first > 0; });

  EXPECT_THAT(test::read_file(directory / "kept"), Not(HasSubstr("forgotten")));
  EXPECT_THAT(error_of(prove(directory, pruned)), HasSubstr("may have been pruned"));
  EXPECT_TRUE(must(verify_receipt(receipt(allowed(idle)), key)).decided_again);
  options = {};
  run();
  EXPECT_TRUE(must(verify_receipt(receipt(remaining), key)).decided_again);
  const Replayed result = must(replay(directory));
  EXPECT_EQ(std::pair(result.replayed, result.differing), std::pair(2UL, 0UL));
  EXPECT_EQ(must(verify(directory, key, witnessed)).kept, 4U);

  std::string kept = test::read_file(directory / "kept");
  test::write_file(directory / "kept", std::string(kept).replace(kept.find("g-child"), 1, "h"));
  EXPECT_THAT(error_of(verify(directory, key)), HasSubstr("kept is not the one that was signed"));
  fs::remove(directory / "kept");
  EXPECT_THAT(error_of(verify(directory, key)), HasSubstr("relies, has been removed"));
}

TEST_F(Evidence, PruningByAgeTakesOnlyFilesThatAreWhollyOld) {
  const Entered job = issue("job", {"a.example.com"});
  close_file(200);
  fill(10);
  clock.advance(24h);
  const std::string recent = record(job, "a.example.com:443", Reason::grant_expired);
  close_file(10);
  run();
  clock.advance(24h);
  options.keep = 36h;
  tidy_until([](const Segment& oldest) { return oldest.first > 0; });
  EXPECT_TRUE(must(verify_receipt(receipt(recent), key)).decided_again);
  EXPECT_EQ(must(verify(directory, key)).first, 202U);

  clock.advance(24h);
  tidy_until([](const Segment& oldest) { return oldest.first > 202; });
  ASSERT_TRUE(log->flush());
  EXPECT_THAT(test::read_file(directory / "kept"), Not(HasSubstr("g-job")));
  EXPECT_EQ(error_of(verify(directory, key)), "no error");
}

}  // namespace
}  // namespace hallpass::audit
