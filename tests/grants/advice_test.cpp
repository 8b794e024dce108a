#include "grants/advice.hpp"

#include <gtest/gtest.h>

namespace hallpass {
namespace {

std::string advised(std::string_view method, std::string_view path, const std::vector<std::string>& actions = {}) {
  std::string all;
  for (const Rule& rule : rules_for_refused({*Host::parse("a.test"), 443}, {method, path}, actions)) all += rule.text();
  return all;
}

TEST(Advice, NamesTheActionAndItsPlace) {
  EXPECT_EQ(advised("POST", "/a/b.git/git-receive-pack", {"git:delete=x"}), "git:delete=x a.test/a/b");
  EXPECT_EQ(advised("GET", "/a/b/info/refs", {"git:push"}), "git:push=BRANCH a.test/a/b");
  EXPECT_EQ(advised("POST", "/", {"mcp:tool=x"}), "mcp:tool=x a.test/.");
  EXPECT_EQ(advised("POST", "/v1/messages", {"model:tool=web_search_20250305"}), "model:tool=web_search* a.test");
  EXPECT_EQ(advised("POST", "/v1/messages", {"model:use=claude_20250305"}), "model:use=claude_20250305 a.test");
}

TEST(Advice, GivesNoEndpointWithAllItsActions) {
  EXPECT_EQ(advised("POST", "/a/b.git/git-receive-pack"), "git:push=BRANCH a.test/a/b");
  EXPECT_EQ(advised("POST", "/graphql"), "graphql:query a.test/graphql");
  EXPECT_EQ(advised("POST", "/mcp"), "mcp:session a.test/mcp");
}

TEST(Advice, KnowsEveryEndpointThatTheReaderDoes) {
  EXPECT_EQ(advised("POST", "/gql"), "graphql:query a.test/gql");
  EXPECT_EQ(advised("POST", "/admin/api/graphql.json"), "graphql:query a.test/admin/api/graphql.json");
}

TEST(Advice, OpensNoFolderToWrites) { EXPECT_EQ(advised("DELETE", "/v1/users/"), ""); }

TEST(Advice, MakesNoWildcardOfATasksWords) {
  EXPECT_EQ(advised("POST", "/mcp", {"mcp:tool"}), "");
  EXPECT_EQ(advised("POST", "/mcp", {"mcp:tool=*"}), R"(mcp:tool=\* a.test/mcp)");
  EXPECT_EQ(advised("POST", "/mcp", {"mcp:tool=a,b"}), R"(mcp:tool="a,b" a.test/mcp)");
  EXPECT_EQ(advised("POST", "/", {"model:tool=_20250305"}), "model:tool=_20250305 a.test");
  for (const char* path : {"/*", "/a/**", "/v1/", "/a/../b", "/a//b", "/a/$x", "/a/%2e%2e"}) {
    EXPECT_EQ(advised("GET", path), "") << path;
  }
  EXPECT_EQ(advised("GET", "/*/*/info/refs", {"git:fetch"}), "");
  EXPECT_EQ(advised("GET,POST", "/a"), "");
  EXPECT_EQ(advised("GET", "/"), "GET a.test/.");
  EXPECT_EQ(advised("GET", "/simple/six/"), "GET a.test/simple/six/**");
}

}  // namespace
}  // namespace hallpass
