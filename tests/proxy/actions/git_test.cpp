#include "base/json/document.hpp"
#include "tests/proxy/actions/requests.hpp"

namespace hallpass::actions::git_test {
namespace {

using namespace std::string_literals;

const std::string zero(40, '0');
const std::string one(40, '1');
const std::string two(40, '2');
const std::string chunked = "Transfer-Encoding: chunked\r\n";

std::string packet(const std::string& payload) {
  std::array<char, 5> length{};
  std::ignore = std::snprintf(length.data(), length.size(), "%04zx", (payload.size() + 4) & 0xffff);
  return length.data() + payload;
}
std::string update(const std::string& ref) { return one + " " + two + " " + ref; }
std::string first(const std::string& command, const std::string& capabilities = "report-status") {
  return packet(command + "\0 "s + capabilities);
}
Sent push() { return {Protocol::git, "POST /acme/app.git/git-receive-pack", chunked}; }
std::string pushed(const std::string& ref) { return push().actions(first(update(ref)) + "0000PACK"); }
std::string asked(const std::string& line, const std::string& fields = "") {
  return Sent(Protocol::git, line, fields).actions();
}

TEST(GitReader, KnowsFetchesAndAdvertisementsByTheHead) {
  for (const char* line : {"GET /a/b.git/info/refs?service=git-upload-pack", "GET /a/b/info/refs", "GET /a/b.git/HEAD",
                           "POST /a/b/git-upload-pack", "POST /a/b/git-upload-archive", "GET /a/objects/info/packs",
                           "GET /a/objects/pack/pack-1.idx", "GET /a/%4fbjects//pack/pack-1.pack;x/y"}) {
    EXPECT_EQ(asked(line), "git:fetch") << line;
  }
  EXPECT_EQ(asked("GET /a/b/HEAD", "User-Agent: git/2.39.5\r\n"), "git:fetch");
  EXPECT_EQ(asked("GET /repos/a/b/commits/HEAD"), asked("GET /repos/a/b/commits/main"));
  EXPECT_EQ(asked("GET /a/objects/12/" + std::string(38, 'a')), "git:fetch");
  EXPECT_EQ(asked("GET /a/b/info/refs?service=git-receive-pack"), "git:push");
  EXPECT_TRUE(Sent(Protocol::git, "POST /a/git-upload-pack", chunked).reader->read("", false).value());
}

TEST(GitReader, LeavesOtherRequestsAlone) {
  for (const char* line : {"GET /git/git/blob/master/git-receive-pack.txt", "GET /search?q=git-receive-pack",
                           "POST /repos/a/b/pulls", "GET /a/info/refs/more", "PUT /bucket/objects/key", "GET /"}) {
    EXPECT_EQ(asked(line), "foreign") << line;
  }
}

TEST(GitReader, NoOtherSpellingOfAnEndpointIsForeign) {
  for (const std::string end : {"git-receive-pack/",
                                "GIT-Receive-pack",
                                "git-%72eceive-pack",
                                "git-%2572eceive-pack",
                                "git-receive-pack;x",
                                "git-receive-pack.json",
                                "git-receive-pack%20",
                                "git-receive-pack/.",
                                "x%2fgit-receive-pack",
                                "x/../git-receive-pack",
                                "git-receive-pack/git-upload-pack",
                                "git-receive-pack%3f/git-upload-pack",
                                "git-upload-pack?service=git-receive-pack",
                                "git-receive-pack?x",
                                "info/refs?service=git-receive-pack",
                                "cgi?q=/git-%72eceive-pack",
                                "git-upload-pack/",
                                "info//lfs/objects/batch",
                                "info/lfs/git-receive-pack",
                                "git-receive-pack/info/lfs/locks",
                                "git-receive-pack/objects/x"}) {
    EXPECT_EQ(Sent(Protocol::git, "POST /a/" + end, chunked).actions(first(update("refs/heads/x")) + "0000"),
              "unreadable")
        << end;
  }
  for (const std::string end :
       {"info/refs?service=git-upload-pack&service=git-receive-pack", "info/refs?service=git-%72eceive-pack",
        "info/refs?Service=git-receive-pack", "info//refs", "info/refs/", "INFO/refs", "x?service=git-upload-pack"}) {
    EXPECT_EQ(asked("GET /a/" + end), "unreadable") << end;
  }
  EXPECT_EQ(asked("PUT /a/git-receive-pack"), "unreadable");
  EXPECT_EQ(Sent(Protocol::git, "POST /a/info/lfs/locks/1/git-receive-pack/unlock", "Content-Length: 14\r\n")
                .actions(R"({"force":true})"),
            "unreadable");
  for (const char* line : {"POST /a/git-upload-pack", "POST /anything"}) {
    EXPECT_EQ(asked(line, "Content-Type: application/x-git-receive-pack-request\r\n"), "unreadable") << line;
  }
}

TEST(GitReader, HasItsOutcomeAtTheFlush) {
  const std::string create = zero + " " + one + " refs/heads/agent/x";
  const std::string remove = one + " " + zero + " refs/tags/v1";
  const std::string body = packet("shallow " + one + "\n") + first(create) + packet(remove + "\n") + "0000";
  Sent sent = push();
  for (std::size_t size = 0; size < body.size(); ++size) {
    ASSERT_FALSE(sent.reader->read(body.substr(0, size), false).value()) << size;
    ASSERT_EQ(push().actions(body.substr(0, size)), "unreadable") << size;
  }
  const Found found = sent.reader->read(body, false).value().value();
  EXPECT_EQ(push().actions(body), "git:push=agent/x git:delete=refs/tags/v1");
  EXPECT_EQ(found.digested, create + "\n" + remove + "\n");
  EXPECT_EQ(found.actions.at(0).arguments, R"({"old":")" + zero + R"(","new":")" + one + "\"}");
}

TEST(GitReader, AProbeCarriesNothing) {
  EXPECT_EQ(push().actions("0000"), "git:push");
  EXPECT_EQ(push().actions("0000" + first(update("refs/heads/main")) + "0000"), "unreadable");
  EXPECT_FALSE(push().reader->read("0000", false).value());
}

TEST(GitReader, NoTwoRefsShareAName) {
  EXPECT_EQ(pushed("refs/heads/refs/tags/x"), "git:push=refs/heads/refs/tags/x");
  EXPECT_EQ(pushed("refs/heads/HEAD"), "git:push=HEAD");
  EXPECT_EQ(pushed("refs/heads/größe"), "git:push=größe");
  for (const std::string& ref :
       {"HEAD"s, "main"s, "refs/Heads/main"s, "refs/heads/a/../main"s, "refs/heads//main"s, "refs/heads/main "s,
        "refs/heads/main\r"s, "refs/heads/"s, "refs/heads/option:x"s, "refs/heads/\xff"s, "refs/heads/a.lock"s,
        "refs/heads/*"s, "refs/heads/" + std::string(max_action_name, 'a')}) {
    EXPECT_EQ(pushed(ref), "unreadable") << ref;
  }
}

TEST(GitReader, IdsHaveTheLengthOfTheirFormat) {
  const std::string command = std::string(64, 'a') + " " + std::string(64, '0') + " refs/heads/x";
  EXPECT_EQ(push().actions(first(command, "object-format=sha256") + "0000"), "git:delete=x");
  EXPECT_EQ(push().actions(first(command) + "0000"), "unreadable");
}

TEST(GitReader, RefusesOddPackets) {
  const std::string good = first(update("refs/heads/x"));
  for (const std::string& odd : {"0001"s, "0004"s, "+005x"s, "ffff"s, good, packet("shallow " + one)}) {
    EXPECT_EQ(push().actions(good + odd + "0000"), "unreadable") << odd;
  }
  std::string many = good;
  for (std::size_t count = 1; count < max_actions; ++count) many += packet(update("refs/heads/y"));
  EXPECT_NE(push().actions(many + "0000"), "unreadable");
  EXPECT_EQ(push().actions(many + packet(update("refs/heads/z")) + "0000"), "unreadable");
}

TEST(GitReader, OptionsAreActionsWithoutTheirValues) {
  const std::string commands = first(update("refs/heads/x"), "push-options") + "0000";
  Sent sent = push();
  EXPECT_EQ(sent.actions(commands + packet("ci.skip") + packet("merge_request.target=a\"b") + "0000PACK"),
            "git:push=x git:push=option:ci.skip git:push=option:merge_request.target");
  EXPECT_EQ(sent.outcome->value().actions.at(2).arguments, R"({"value":"a\"b"})");
  EXPECT_EQ(push().actions(commands + packet(" ci.skip") + "0000"), "unreadable");
  EXPECT_EQ(push().actions(first(update("refs/heads/x"), "push-options=1") + "0000"), "unreadable");
  EXPECT_EQ(pushed("refs/for/main%submit,topic=x"),
            "git:push=refs/for/main git:push=option:submit git:push=option:topic");
}

TEST(GitReader, ReadsTheCommandsOfACertificate) {
  const auto signed_push = [](const std::string& header, const std::string& signature) {
    return push().actions(first("push-cert") + packet("certificate version 0.1\n") + packet(header) + packet("\n") +
                          packet(update("refs/heads/x\n")) + packet("-----BEGIN SSH SIGNATURE-----\n") +
                          packet(signature) + packet("push-cert-end\n") + "0000");
  };
  EXPECT_EQ(signed_push("nonce 1\n", "AAAA\n"), "git:push=x");
  EXPECT_EQ(signed_push("nonce 1\n\n" + update("refs/heads/main\n"), "AAAA\n"), "unreadable");
  EXPECT_EQ(signed_push("nonce 1", "AAAA\n"), "unreadable");
  EXPECT_EQ(signed_push("nonce 1\n", update("refs/heads/main\n")), "unreadable");
}

TEST(GitReader, ARefusalReportsEachRef) {
  const std::vector<std::string> at_fault{"git:push=main"};
  const auto refusal = [&](const std::string& capabilities) {
    Sent sent = push();
    sent.actions(first(update("refs/heads/main"), capabilities) + packet(update("refs/heads/x")) + "0000");
    return sent.reader->refusal({Reason::action_not_allowed, "No.", at_fault});
  };
  const std::string report = packet("unpack ok\n") + packet("ng refs/heads/main hallpass: action_not_allowed: No.\n") +
                             packet("ng refs/heads/x hallpass: the push was refused as a whole\n") + "0000";
  EXPECT_EQ(refusal("report-status").value().body, report);
  EXPECT_EQ(refusal("report-status-v2 side-band-64k atomic").value().body, packet("\1" + report) + "0000");
  EXPECT_FALSE(refusal("side-band-64k"));
}

TEST(GitReader, ReadsLfs) {
  const auto posted = [](const std::string& below, const std::string& body,
                         const std::string& type = "application/vnd.git-lfs+json; charset=utf-8") {
    return Sent(Protocol::git, "POST /a.git/info/lfs/" + below, chunked + "Content-Type: " + type + "\r\n")
        .actions(body);
  };
  const std::string download = R"({"operation":"download","ref":{"name":"refs/heads/main"}})";
  EXPECT_EQ(posted("objects/batch", download), "git:fetch");
  EXPECT_EQ(posted("objects/batch", R"({"operation":"upload","ref":null})"), "git:push");
  EXPECT_EQ(posted("objects/batch", R"({"operation":"upload","ref":{"name":"refs/heads/x"}})"), "git:push=x");
  EXPECT_EQ(posted("objects/batch", R"({"operation":"download","Operation":"upload"})"), "unreadable");
  EXPECT_EQ(posted("objects/batch", "{}"), "unreadable");
  EXPECT_EQ(posted("objects/batch?operation=upload", download), "unreadable");
  EXPECT_EQ(posted("objects/batch", download, "application/x-www-form-urlencoded"), "unreadable");
  for (const char* below : {"verify", "locks", "locks/verify", "locks/1/unlock"}) {
    EXPECT_EQ(posted(below, "{}"), "git:push") << below;
  }
  EXPECT_EQ(posted("locks/1/unlock", R"({"force":true})"), "git:delete=lfs:lock");
  const std::string object = "objects/" + std::string(64, 'a');
  EXPECT_EQ(asked("GET /a.git/info/lfs/" + object), "git:fetch");
  EXPECT_EQ(asked("GET /a.git/info/lfs/locks?path=x"), "git:fetch");
  EXPECT_EQ(asked("PUT /a.git/gitlab-lfs/" + object + "/12"), "git:push");
  EXPECT_EQ(asked("DELETE /a.git/info/lfs/" + object), "unreadable");

  const auto reply = Sent(Protocol::git, "GET /a/info/lfs/locks").reader->refusal({Reason::denied_by_rule, "\"No\""});
  const auto document = strict::Document::parse(reply.value().body);
  EXPECT_EQ(document.value().root().find("message")->string(), "hallpass: denied_by_rule: \"No\"");
}

}  // namespace
}  // namespace hallpass::actions::git_test
