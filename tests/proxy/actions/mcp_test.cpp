#include <gmock/gmock.h>

#include "proxy/actions/mcp/lists.hpp"
#include "tests/proxy/actions/requests.hpp"

namespace hallpass::actions::mcp {
namespace {

const std::string with_body = "Transfer-Encoding: chunked\r\n";
const std::string as_json = "Content-Type: application/json\r\n";
const std::string streamable = with_body + as_json + "Accept: application/json, text/event-stream\r\n";

std::string rpc(const std::string& method, const std::string& params = "{}", const std::string& id = "7") {
  return R"({"jsonrpc":"2.0","id":)" + id + R"(,"method":")" + method + R"(","params":)" + params + "}";
}

std::string posted(const std::string& body, const std::string& fields = "") {
  return Sent(Protocol::mcp, "POST /mcp", streamable + fields).actions(body);
}

std::string resource(const std::string& uri) { return posted(rpc("resources/read", R"({"uri":")" + uri + "\"}")); }

TEST(Mcp, EachMethodHasItsActions) {
  const std::vector<std::array<std::string, 3>> cases{
      {"tools/call", R"({"name":"get\u005fissue"})", "mcp:tool=get_issue"},
      {"tools\\/call", R"({"name":"a","arguments":null,"task":{}})", "mcp:tool=a"},
      {"prompts/get", R"({"name":"review"})", "mcp:prompt=review"},
      {"resources/subscribe", R"({"uri":"db://a"})", "mcp:resource=db://a"},
      {"skills/get", R"({"uri":"skill://a/SKILL.md"})", "mcp:resource=skill://a/SKILL.md"},
      {"subscriptions/listen", R"({"notifications":{"toolsListChanged":true}})", "mcp:session"},
      {"subscriptions/listen", R"({"notifications":{"resourceSubscriptions":["a:1","b:2"]}})",
       "mcp:resource=a:1 mcp:resource=b:2"},
      {"completion/complete", R"({"ref":{"type":"ref/prompt","name":"p"}})", "mcp:prompt=p"},
      {"completion/complete", R"({"ref":{"type":"ref/resource","uri":"file:///a{?q}"}})", "mcp:resource=file:///a{?q}"},
      {"initialize", "{}", "mcp:session"},
      {"server/discover", "null", "mcp:session"},
      {"tools/list", "[]", "mcp:session"},
      {"tasks/get", R"({"taskId":"1"})", "mcp:session"},
  };
  for (const auto& [method, params, expected] : cases) EXPECT_EQ(posted(rpc(method, params)), expected) << method;
  EXPECT_EQ(posted(R"({"jsonrpc":"2.0","method":"notifications/cancelled"})"), "mcp:session");
  EXPECT_EQ(posted(R"({"jsonrpc":"2.0","id":1,"result":{}})"), "mcp:session");
  EXPECT_EQ(posted(R"({"method":"tools/call","params":{"name":"a"},"result":{}})"), "mcp:tool=a");
  EXPECT_EQ(posted("[" + rpc("ping") + "," + rpc("tools/call", R"({"name":"a"})") + "]"), "mcp:session mcp:tool=a");
}

TEST(Mcp, ArgumentsAreHandedOnAsTheyAre) {
  Sent sent(Protocol::mcp, "POST /mcp", streamable);
  ASSERT_EQ(sent.actions(rpc("tools/call", R"({"name":"a","arguments":{"n": 1e999}})")), "mcp:tool=a");
  EXPECT_EQ(sent.outcome->value().actions[0].arguments, R"({"n": 1e999})");
}

TEST(Mcp, WhatAnOriginCouldReadOtherwiseIsUnreadable) {
  for (const char* params :
       {R"({"name":"a","name":"b"})", R"({"name":"a","Name":"b"})", R"({"name":"a","argument\u017f":{}})", "{}",
        R"({"name":""})", R"({"name":"a "})", R"({"name":"a\u0000b"})", R"({"name":"a\ud800"})", R"({"name":["a"]})",
        R"(["a",{}])", R"({"name":"a","arguments":"{}"})", R"({"name":"a","arguments":{"x":{"__proto__":{}}}})"}) {
    EXPECT_EQ(posted(rpc("tools/call", params)), "unreadable") << params;
  }
  for (const std::string& body :
       {rpc("tools/execute"), rpc("Tools/Call"), rpc("events/subscribe"), rpc("notifications/run"), rpc("ping") + "{}",
        "[[" + rpc("ping") + "]]", "\xef\xbb\xbf" + rpc("ping"), rpc("ping", R"({},"METHOD":"tools/call")"),
        rpc("ping", R"({},"query":"mutation{a}")"), rpc("tools/call", "{\"name\":\"" + std::string(2049, 'a') + "\"}"),
        rpc("completion/complete", R"({"ref":{"type":"ref/prompt","name":"p","uri":"a:b"}})"),
        rpc("subscriptions/listen", R"({"notifications":{"resourceSubscriptions":"a:b"}})"), std::string("[]"),
        std::string("{}"), std::string("a=b"), std::string(R"({"method":["tools/call"]})")}) {
    EXPECT_EQ(posted(body), "unreadable") << body;
  }
  EXPECT_EQ(Sent(Protocol::mcp, "DELETE /mcp", streamable).actions(rpc("ping")), "unreadable");
  EXPECT_EQ(Sent(Protocol::mcp, "GET /ws", "Connection: upgrade\r\nUpgrade: websocket\r\n").actions(), "unreadable");
}

TEST(Mcp, ABatchHasAtMostAThousandActions) {
  std::string batch = "[" + rpc("ping");
  for (std::size_t count = 1; count < max_actions; ++count) batch += "," + rpc("ping");
  EXPECT_THAT(posted(batch + "]"), testing::StartsWith("mcp:session"));
  EXPECT_EQ(posted(batch + "," + rpc("ping") + "]"), "unreadable");
}

TEST(Mcp, ACharsetMustAgreeWithUtf8) {
  const auto in = [](const std::string& charset, const std::string& tool) {
    return Sent(Protocol::mcp, "POST /rpc", with_body + "Content-Type: application/json; " + charset + "\r\n")
        .actions(rpc("tools/call", R"({"name":")" + tool + "\"}"));
  };
  EXPECT_EQ(in("Charset=\"UTF-8\"", "é"), "mcp:tool=é");
  EXPECT_EQ(in("charset=ISO-8859-1", "a"), "mcp:tool=a");
  EXPECT_EQ(in("charset=ISO-8859-1", "é"), "unreadable");
  EXPECT_EQ(in("charset=utf-8; charset=utf-7", "+AGE-"), "unreadable");
}

TEST(Mcp, AUriMustBeInItsSettledForm) {
  for (const char* uri : {"file:///a/b.md", "file:///a/..b/.c", "file://notes/a", "https://a.test:8443/B?c=d#e",
                          "notes", "db://Users/1", "fetch://https://a.test/", "file:///a%20b", "urn:a:b"}) {
    EXPECT_EQ(resource(uri), std::string("mcp:resource=") + uri);
  }
  for (const char* uri : {"file:///a/../b",
                          "file:///a/./b",
                          "db://a/..",
                          "file:///a/%2e%2E/b",
                          "db://a/..%2Fb",
                          "file:///a/.\\t./b",
                          "file:///a\\\\..\\\\b",
                          "db://a/..;/b",
                          "db://a/%252e%252e/b",
                          "file:///%73ecret",
                          "file:///a%00",
                          "file:///a//b",
                          "file:////a",
                          "file:/a",
                          "FILE:///a",
                          " file:///a",
                          "file://localhost/a",
                          "file:///a#.md",
                          "https://A.test/",
                          "https://a.test:443/",
                          "https://a.test:0443/",
                          "https://a.test@b.test/",
                          "https:a.test",
                          "https:///a.test"}) {
    EXPECT_EQ(resource(uri), "unreadable") << uri;
  }
  EXPECT_EQ(resource("file:///é %c3%a9"), "mcp:resource=file:///%C3%A9%20%C3%A9");
  EXPECT_EQ(resource("repo://a%2fb"), "mcp:resource=repo://a%2Fb mcp:resource=repo://a/b");
}

TEST(Mcp, HeadersMustAgreeWithTheBody) {
  const std::string call = rpc("tools/call", R"({"name":"é","arguments":{"repo":"a","b":"c","o":{"n":4,"on":true}}})");
  for (const char* fields : {"Mcp-Method: tools/call", "mcp-name: =?base64?w6k=?=", "Mcp-Param-Repo: a",
                             "Mcp-Param-Count: 4\r\nMcp-Param-On: true"}) {
    EXPECT_EQ(posted(call, fields + std::string("\r\n")), "mcp:tool=é") << fields;
  }
  for (const char* fields :
       {"Mcp-Method: tools/list", "Mcp-Name: b", "Mcp_Name: b", "Mcp-Name:", "Mcp-Name: =?base64?w6g=?=",
        "Mcp-Name: =?base64?w6k?=", "Mcp-Method: tools/call\r\nMcp-Method: tools/call", "Mcp-Param-Repo: c",
        "Mcp-Param-Other: z", "Mcp-Param-Repo: =?base64?YQ==?=", "Mcp-Param-Repo: a\r\nmcp-param-repo: a"}) {
    EXPECT_EQ(posted(call, fields + std::string("\r\n")), "unreadable") << fields;
  }
  EXPECT_EQ(posted(rpc("tasks/get", R"({"taskId":"t"})"), "Mcp-Name: t\r\n"), "mcp:session");
  EXPECT_EQ(posted(rpc("ping"), "Mcp-Name: t\r\n"), "unreadable");
  EXPECT_EQ(posted("[" + rpc("ping") + "," + call + "]", "Mcp-Method: ping\r\n"), "unreadable");
  EXPECT_EQ(Sent(Protocol::mcp, "GET /mcp", "Mcp-Method: tools/call\r\n").actions(), "unreadable");
}

TEST(Mcp, TheStreamAndTheSessionsEndAreOfTheSession) {
  EXPECT_EQ(Sent(Protocol::mcp, "GET /mcp").actions(), "mcp:session");
  EXPECT_EQ(Sent(Protocol::mcp, "GET /sse", "Accept: text/event-stream\r\n").actions(), "mcp:session");
  EXPECT_EQ(Sent(Protocol::mcp, "DELETE /v1", "Mcp-Session-Id: 1\r\n").actions(), "mcp:session");
}

TEST(Mcp, TheRestOfAHostIsForeignUnlessItCouldHoldAMessage) {
  EXPECT_EQ(
      Sent(Protocol::mcp, "GET /.well-known/oauth-protected-resource/mcp", "Mcp-Protocol-Version: 1\r\n").actions(),
      "foreign");
  EXPECT_EQ(Sent(Protocol::mcp, "DELETE /issues/1").actions(), "foreign");
  const auto elsewhere = [](const std::string& type, const std::string& body) {
    return Sent(Protocol::mcp, "POST /x", with_body + "Content-Type: " + type + "\r\n").actions(body);
  };
  EXPECT_EQ(elsewhere("application/json", R"({"client_name":"a","method":"card"})"), "foreign");
  EXPECT_EQ(elsewhere("application/x-www-form-urlencoded", "grant_type=refresh_token"), "foreign");
  EXPECT_EQ(elsewhere("text/plain", "[section]"), "foreign");
  EXPECT_EQ(elsewhere("text/plain", R"({"method":"tools/call","params":{"name":"a"}})"), "mcp:tool=a");
  EXPECT_EQ(elsewhere("text/plain", "/**/" + rpc("ping")), "unreadable");
  EXPECT_EQ(elsewhere("text/plain", std::string("\0{\0\"\0m\0e\0t\0h\0o\0d", 16)), "unreadable");
  EXPECT_EQ(elsewhere("application/json", R"({"Method":"tools/call"})"), "unreadable");
  EXPECT_EQ(elsewhere("application/x-www-form-urlencoded; a=application/json", "method=tools/call"), "unreadable");

  const Sent upload(Protocol::mcp, "PUT /files/a.zip", with_body);
  EXPECT_TRUE(upload.reader->streams());
  EXPECT_TRUE(upload.reader->read("PK", false).value().value().actions.empty());
}

std::string refusal_of(const std::string& body, const std::string& fields = streamable) {
  Sent sent(Protocol::mcp, "POST /rpc", fields);
  sent.actions(body);
  const auto reply = sent.reader->refusal({Reason::denied_by_rule, "No \"a\"."});
  return reply ? std::to_string(reply->status) + " " + reply->body : "usual";
}

TEST(Mcp, ARefusalAnswersEachRequest) {
  const auto error = [](const std::string& id) {
    return R"({"jsonrpc":"2.0","id":)" + id +
           R"(,"error":{"code":403,"message":"hallpass: denied_by_rule: No \"a\".","data":{"reason":"denied_by_rule"}}})";
  };
  EXPECT_EQ(refusal_of(rpc("unknown")), "200 " + error("7"));
  EXPECT_EQ(refusal_of("[" + rpc("ping", "{}", "\"x\"") + R"(,{"id":2,"result":{}},)" + rpc("ping") + "]"),
            "200 [" + error("\"x\"") + "," + error("7") + "]");
  EXPECT_EQ(refusal_of(rpc("ping"), with_body + as_json), "403 " + error("7"));
  EXPECT_EQ(refusal_of(R"({"jsonrpc":"2.0","method":"ping"})"), "403 " + error("null"));
  EXPECT_EQ(refusal_of(rpc("ping", R"({"a":1,"a":2})")), "403 " + error("null"));
  EXPECT_EQ(refusal_of(R"({"a":1,"a":2})"), "usual");
}

/// What the client gets of a reply that comes in pieces of `step` bytes, if only names with "ok" may be used.
std::string listed(ListFilter::Source source, std::string_view reply, std::size_t step = 3) {
  const Oversight oversight{.may_use = [](Verb verb, std::string_view name) {
    return name.contains("ok") && name.contains(':') == (verb == Verb::mcp_resource);
  }};
  ListFilter filter(source, oversight);
  std::string out;
  for (std::size_t at = 0; at < reply.size(); at += step) {
    if (!filter.pass(reply.substr(at, step), out)) return out + "broken";
  }
  std::string trailers;
  return filter.finish(out, trailers) ? out : out + "broken";
}

using enum ListFilter::Source;

TEST(McpLists, EveryChoiceOfEntriesLeavesAWellFormedList) {
  for (unsigned kept = 0; kept < 16; ++kept) {
    std::string all;
    std::string usable;
    for (unsigned at = 0; at < 4; ++at) {
      const bool keeps = (kept >> at & 1U) != 0;
      const std::string entry = R"({"name": ")" + std::to_string(at) + (keeps ? "ok" : "no") + R"(", "n":1.0})";
      all += (all.empty() ? "" : " , ") + entry;
      if (keeps) usable += (usable.empty() ? "" : " , ") + entry;
    }
    const auto reply = [](const std::string& list) { return R"({"result":{"tools":[ )" + list + "],\"next\":1}}\n"; };
    EXPECT_EQ(listed(json, reply(all)), reply(usable));
  }
}

TEST(McpLists, EachKindIsFilteredAndNoLongerPublic) {
  EXPECT_EQ(listed(json, R"([{"result":{"cacheScope":"public","prompts":[{"name":"no"},{},{"name":"ok"}]}},)"
                         R"({"result":{"resources":[{"name":"ok","uri":"a:ok/../b"},{"uri":"a:ok"}]}},)"
                         R"({"result":{"resourceTemplates":[{"uriTemplate":"a:{x}"},{"uriTemplate":"a:ok/{x}"}]}},)"
                         R"({"result":{"content":[],"tools":[1],"cacheScope":"public"}}])"),
            R"([{"result":{"cacheScope":"private","prompts":[{"name":"ok"}]}},)"
            R"({"result":{"resources":[{"uri":"a:ok"}]}},)"
            R"({"result":{"resourceTemplates":[{"uriTemplate":"a:ok/{x}"}]}},)"
            R"({"result":{"content":[],"tools":[1],"cacheScope":"public"}}])");
}

TEST(McpLists, AStreamKeepsItsOtherEventsAndLines) {
  const std::string before = ": ping\r\n\r\nevent: endpoint\ndata: /messages\n\nid: 1\ndata:\n\nid: 2\r\n";
  const std::string stream = before + "data: {\"result\":\r\ndata: {\"tools\":[{\"name\":\"no\"}]}}\r\n\r\n";
  for (std::size_t step = 1; step < stream.size(); ++step) {
    EXPECT_EQ(listed(channel, stream, step), before + "data: {\"result\":\r\ndata: {\"tools\":[]}}\r\n\r\n");
  }
  EXPECT_EQ(listed(events, R"(data: {"result":{"tools":[1]}})"), R"(data: {"result":{"tools":[]}})");
}

TEST(McpLists, AListThatCannotBeFilteredGoesNoFurther) {
  EXPECT_EQ(listed(json, R"({"result":{"tools":[],"tools":[1]}})"), "broken");
  const std::string bulk(max_list_size, 'x');
  const std::string list = R"({"result":{"tools":[")" + bulk + "\"]}}";
  const std::string other = R"(data: {"result":{"content":[")" + bulk + "\"]}}\n\n";
  EXPECT_TRUE(listed(json, list, 1 << 16) == "broken");
  EXPECT_TRUE(listed(channel, "data: " + list + "\n\n", 1 << 16) == "broken");
  EXPECT_TRUE(listed(channel, other, 1 << 16) == other);
}

TEST(McpLists, OnlyRepliesThatCanHaveListsAreFollowed) {
  const auto following = [](const std::string& method) {
    Sent sent(Protocol::mcp, "POST /mcp", streamable);
    sent.actions(rpc(method, R"({"name":"a"})"));
    return sent.reader->following();
  };
  EXPECT_EQ(following("tools/list"), Reader::Following::rewrites);
  EXPECT_EQ(following("tools/call"), Reader::Following::none);
}

}  // namespace
}  // namespace hallpass::actions::mcp
