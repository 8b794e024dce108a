#include "base/sha256.hpp"
#include "base/text/encodings.hpp"
#include "base/text/escape.hpp"
#include "base/text/url.hpp"
#include "tests/proxy/actions/requests.hpp"

namespace hallpass::actions::graphql_tests {
namespace {

constexpr std::string_view form_type = "application/x-www-form-urlencoded";

Sent posted(const std::string& target = "/graphql", std::string_view type = "application/json") {
  const std::string field = type.empty() ? "" : "Content-Type: " + std::string(type) + "\r\n";
  return {Protocol::graphql, "POST " + target, field + "Transfer-Encoding: chunked\r\n"};
}

std::string request(std::string_view document, std::string_view more = "") {
  std::string body = R"({"query":")";
  append_escaped(body, document);
  return body.append("\"").append(more.empty() ? "" : ",").append(more).append("}");
}

std::string fields(std::string_view document, std::string_view more = "") {
  return posted().actions(request(document, more));
}

std::string arguments(std::string_view document, std::string_view more = "") {
  Sent sent = posted();
  const std::string texts = sent.actions(request(document, more));
  return sent.outcome ? sent.outcome->value().actions.at(0).arguments : texts;
}

std::string got(const std::string& target) { return Sent(Protocol::graphql, "GET " + target).actions(); }

std::string times(std::size_t count, const std::function<std::string(const std::string&, const std::string&)>& make) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i) text += make(std::to_string(i), std::to_string(i + 1));
  return text;
}

TEST(Graphql, RootFieldsCountByTheirOwnNames) {
  EXPECT_EQ(fields("{ viewer { login } }"), "graphql:query=viewer");
  EXPECT_EQ(fields("mutation { open: merge { id } close }"), "graphql:mutation=merge graphql:mutation=close");
  EXPECT_EQ(fields("subscription S { events }"), "graphql:subscription=events");
  EXPECT_EQ(fields("query mutation { query: mutation, on fragment }"),
            "graphql:query=mutation graphql:query=on graphql:query=fragment");
  EXPECT_EQ(fields("mutation { a @skip(if: true) x: a }"), "graphql:mutation=a");
  EXPECT_EQ(fields("{ __typename a __schema { types { name } } }"), "graphql:query=a graphql:query=__schema");
  EXPECT_EQ(fields("mutation { __typename }"), "graphql:mutation");
  EXPECT_EQ(fields("mutation { __typename: merge }"), "graphql:mutation=merge");
}

TEST(Graphql, FragmentsAreFollowedAtTheRootOnly) {
  EXPECT_EQ(fields("fragment F on M { ...G b { ...H } } mutation { ... on M { ... @x { a } } ...F ...G }"
                   "fragment G on M { c } fragment H on B { nested }"),
            "graphql:mutation=a graphql:mutation=b graphql:mutation=c");
  for (const char* document :
       {"{ ...F }", "{ ...F } fragment F on Q { a } fragment F on Q { b }",
        "{ ...F } fragment F on Q { a ...G } fragment G on Q { ...F }", "fragment F on Q { a }"}) {
    EXPECT_EQ(fields(document), "unreadable") << document;
  }
}

TEST(Graphql, WorkAndSizeAreBounded) {
  using Text = const std::string&;
  const auto doubling = [](Text i, Text next) {
    return "fragment F" + i + " on Q {...F" + next + " ...F" + next + "}";
  };
  EXPECT_EQ(fields("{...F0}" + times(100, doubling) + "fragment F100 on Q {a}"), "graphql:query=a");
  EXPECT_EQ(fields("{...F0}" + times(200, doubling) + "fragment F200 on Q {a}"), "unreadable");
  EXPECT_EQ(fields(times(5000, [](Text, Text) { return "{a"; }) + std::string(5000, '}')), "unreadable");
  EXPECT_EQ(fields("{a(b:" + std::string(5000, '[') + std::string(5000, ']') + ")}"), "unreadable");
  const auto numbered = [](Text i, Text) { return " a" + i; };
  EXPECT_NE(fields("{" + times(1000, numbered) + "}"), "unreadable");
  EXPECT_EQ(fields("{" + times(1001, numbered) + "}"), "unreadable");
  EXPECT_EQ(fields("{a{" + times(100'000, numbered) + "}}"), "unreadable");
  const auto variable = [](Text i, Text) { return "\"v" + i + "\":1,"; };
  EXPECT_EQ(fields("{a}", R"("variables":{)" + times(10'000, variable) + R"("v":1})"), "unreadable");
  const std::string large = R"("variables":{"v":")" + std::string(100'000, 'x') + "\"}";
  EXPECT_EQ(fields("query($v:S){a(b:[$v $v])}", large), "graphql:query=a");
  EXPECT_EQ(fields("query($v:S){a(b:[" + times(20, [](Text, Text) { return "$v "; }) + "])}", large), "unreadable");
}

TEST(Graphql, AllOperationsCountUnlessOneIsNamed) {
  const std::string_view two = "query A { a } mutation B { b }";
  const std::string_view both = "graphql:query=a graphql:mutation=b";
  EXPECT_EQ(fields(two, R"("operationName":"A")"), "graphql:query=a");
  EXPECT_EQ(fields(two, R"("operationName":"B")"), "graphql:mutation=b");
  for (const char* more : {"", R"("operationName":"C")", R"("operationName":null)", R"("operationName":["A"])",
                           R"("operationName":"A","operation_name":"B")"}) {
    EXPECT_EQ(fields(two, more), both) << more;
  }
  EXPECT_EQ(fields("query A { a } mutation A { b }", R"("operationName":"A")"), both);
  EXPECT_EQ(fields("{ a } mutation B { b }", R"("operationName":"")"), both);
  EXPECT_EQ(posted("/graphql?operationName=B").actions(request(two, R"("operationName":"A")")), both);
  EXPECT_EQ(posted("/graphql?operationName=A").actions(request(two, R"("operationName":"A")")), "graphql:query=a");
}

TEST(Graphql, CommentsAndStringsHideNothing) {
  EXPECT_EQ(fields("\uFEFF# query\r\nmutation,{ a(t: \"} b #\") # c\n}"), "graphql:mutation=a");
  EXPECT_EQ(fields("# query\rmutation { a }"), "graphql:mutation=a");
  EXPECT_EQ(fields(R"({ a(t: """ \""" ") b """) c })"), "graphql:query=a graphql:query=c");
  for (const char* document :
       {"{ a #\r b \n}", "{ a #\u2028 b\n}", "{ a #\f b\n}", R"({ a(t: """x"""") })", R"({ a(t: """\\""" """) })",
        "{ a(t: \"\n\") }", R"({ a(t: "\x") })", R"({ a(t: "\uD800") })", R"({ a(t: "\u{110000}") })",
        "{ a(t: 1b: 2) }", "{ a(t: 01) }", "{ a\u00A0b }", "{ }", "{ a", "{ a } }", "type T { a: Int } { a }",
        "Mutation { a }", ""}) {
    EXPECT_EQ(fields(document), "unreadable") << document;
  }
}

TEST(Graphql, ArgumentsAreJsonWithVariablesPutIn) {
  EXPECT_EQ(arguments(R"({ a(s: "\u0061\u{62}\uD83D\uDE00\n", n: -1.5e3, e: OPEN, o: {l: [true, null]}) })"),
            "{\"s\":\"ab\U0001F600\\u000a\",\"n\":-1.5e3,\"e\":\"OPEN\",\"o\":{\"l\":[true,null]}}");
  EXPECT_EQ(arguments("{ a(s: \"\"\"\n    x\r\n\n     \\\"\"\"\\n\n  \"\"\") }"), R"({"s":"x\u000a\u000a \"\"\"\\n"})");
  const std::string_view document = R"(query($a: [[S!]]! = "d", $b: S) { f(b: $b, a: $a, l: [$b]) })";
  EXPECT_EQ(arguments(document), R"({"a":"d","l":[null]})");
  EXPECT_EQ(arguments(document, R"("variables":{"a":null,"b":{"c":1}})"), R"({"b":{"c":1},"a":null,"l":[{"c":1}]})");
  EXPECT_EQ(arguments(document, R"("variables":"{\"a\":2}")"), R"({"a":2,"l":[null]})");
  for (const char* more :
       {R"("variables":{"A":1})", R"("variables":{"a":1,"A":2})", R"("variables":[1])",
        R"("variables":"{\"a\":1,\"a\":2}")", R"("Variables":{"a":1})", R"("variables":{"a\u0000":1})"}) {
    EXPECT_EQ(arguments(document, more), "unreadable") << more;
  }
  for (const char* faulty : {"{ f(a: 1, a: 2) }", "{ f(o: {a: 1, a: 2}) }", "{ f(a: $a) }",
                             "query($a: I = 1, $a: I = 2) { f(a: $a) }", "query($a: I = $a) { f(a: $a) }"}) {
    EXPECT_EQ(arguments(faulty), "unreadable") << faulty;
  }
  EXPECT_EQ(fields("{ x: f(a: 1) y: f(a: 2) }"), "graphql:query=f graphql:query=f");
}

TEST(Graphql, EveryWayToSendADocumentIsRead) {
  const std::string document = "mutation { a }";
  const std::string pair = "query=" + url_encode(document);
  for (const char* path : {"/graphql", "/api"}) {
    EXPECT_EQ(got(path + ("?x=1&%71" + pair.substr(1))), "graphql:mutation=a");
    EXPECT_EQ(posted(path, "application/graphql").actions(document), "graphql:mutation=a");
    EXPECT_EQ(posted(path, form_type).actions("x=1&" + pair), "graphql:mutation=a");
    for (const char* type : {"", "text/plain", "image/png", form_type.data(), "application/json; charset=\"UTF-8\""}) {
      EXPECT_EQ(posted(path, type).actions(" " + request(document)), "graphql:mutation=a") << type;
    }
    EXPECT_EQ(posted(path).actions("[" + request("{ b }") + "," + request(document) + "]"),
              "graphql:query=b graphql:mutation=a");
  }
}

TEST(Graphql, WhatOriginsReadDifferentlyIsUnreadableOnAnyPath) {
  for (const std::string path : {"/graphql", "/api"}) {
    for (const char* query : {"query={a}&query={b}", "query=x&query={b}", "query[]={a}", "Query={a}", "x=1;query={a}",
                              "query={a}&variables[v]=1", "query={a}%zz", "documentId=1", "query={a}&id=1"}) {
      EXPECT_EQ(got(path + "?" + query), "unreadable") << query;
    }
    for (const char* query : {"query={b}", "query=b", "variables={}", "id=1"}) {
      EXPECT_EQ(posted(path + "?" + query).actions(request("{a}")), "unreadable") << query;
    }
    for (const char* body :
         {R"({"query":"{a}","query":"{b}"})", R"({"QUERY":"{a}"})", R"({"query":"{a #\ud800\n}"})",
          R"({"query":"{a}"}{"query":"{b}"})", R"({"query":["{a}"]})", R"({"query":{"definitions":[]}})",
          R"("{\"query\":\"{a}\"}")", R"([[{"query":"{a}"}]])", R"({"query":"{a}","_json":[]})",
          R"({"id":"1","variables":{}})", R"({"doc_id":1})", R"({"operationName":"A"})",
          R"({"extensions":{"persistedQuery":{}}})", "\uFEFF{\"query\":\"{a}\"}", "mutation{a}", "#\nmutation{a}"}) {
      for (const char* type : {"application/json", "text/plain", ""}) {
        EXPECT_EQ(posted(path, type).actions(body), "unreadable") << type << body;
      }
    }
    EXPECT_EQ(posted(path, form_type).actions(request("{a}", R"("x":"&query=mutation{b}&")")), "unreadable");
    for (const char* type : {"multipart/form-data; boundary=b", "application/json; charset=utf-7",
                             "application/json\r\nContent-Type: application/graphql"}) {
      EXPECT_EQ(posted(path, type).actions(request("{a}")), "unreadable") << type;
    }
    EXPECT_EQ(posted(path, "application/json; charset=ISO-8859-1").actions(request("{a(b:\"\u00E9\")}")), "unreadable");
    Sent socket(Protocol::graphql, "GET " + path, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    ASSERT_EQ(socket.actions(), "unreadable");
    EXPECT_TRUE(socket.outcome.error().contains("WebSocket"));
  }
}

TEST(Graphql, RestIsForeignExceptAtAnEndpoint) {
  for (const char* body :
       {R"({"title":"{a}","id":1})", R"({"query":"type of bug"})", R"({"query":{"match":{}}})", "[]"}) {
    EXPECT_EQ(posted("/repos/graphql/graphql-js/issues").actions(body), "foreign") << body;
    EXPECT_EQ(posted("/v1/GraphQL/").actions(body), "unreadable") << body;
  }
  EXPECT_EQ(got("/search?query=up{job=1}&id=1&id=2"), "foreign");
  EXPECT_EQ(got("/graphql"), "foreign");
  EXPECT_EQ(got("/graphql?hash=1"), "unreadable");
  EXPECT_EQ(posted("/login", form_type).actions("user=a&id=1"), "foreign");
  const Sent upload = posted("/assets", "application/zip");
  ASSERT_TRUE(upload.reader->streams());
  EXPECT_FALSE(upload.reader->read(std::string(100, ' '), false).value());
  EXPECT_FALSE(upload.reader->read("#\r" + std::string(100, 'x'), false).value());
  EXPECT_TRUE(upload.reader->read("PK" + std::string(100, '{'), false).value().value().actions.empty());
}

TEST(Graphql, AHashIsTakenOnlyWithItsOwnDocument) {
  const std::string hash =
      R"("extensions":{"persistedQuery":{"version":1,"sha256Hash":")" + to_hex(sha256("{a}")) + "\"}}";
  EXPECT_EQ(fields("{a}", hash), "graphql:query=a");
  EXPECT_EQ(fields("{b}", hash), "unreadable");
  Sent sent = posted();
  EXPECT_EQ(sent.actions("{" + hash + "}"), "unreadable");
  EXPECT_TRUE(
      sent.reader->refusal({Reason::action_unreadable, "No."}).value().body.contains("PersistedQueryNotSupported"));
}

TEST(Graphql, TheRefusalIsAnErrorForEachRequestOfABatch) {
  const Refused refused{Reason::action_not_allowed, "Not \"a\"."};
  const std::string error =
      R"({"errors":[{"message":"hallpass: Not \"a\".","extensions":{"code":"action_not_allowed"}}]})";
  Sent one = posted();
  one.actions(request("{a}"));
  EXPECT_EQ(one.reader->refusal(refused).value().body, error);
  EXPECT_EQ(one.reader->refusal(refused).value().status, 403);
  Sent two = posted();
  two.actions("[" + request("{a}") + "," + request("{b}") + "]");
  EXPECT_EQ(two.reader->refusal(refused).value().body, "[" + error + "," + error + "]");
  Sent rest = posted("/issues");
  rest.actions("{}");
  EXPECT_FALSE(rest.reader->refusal(refused));
}

}  // namespace
}  // namespace hallpass::actions::graphql_tests
