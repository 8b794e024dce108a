#include <gmock/gmock.h>

#include "base/json/document.hpp"
#include "tests/proxy/actions/requests.hpp"

namespace hallpass::actions::model_test {
namespace {

Sent post(const std::string& path, const std::string& fields = "") {
  return {Protocol::model, "POST " + path, "Transfer-Encoding: chunked\r\n" + fields};
}
std::string posted(const std::string& path, const std::string& body) { return post(path).actions(body); }
std::string bodiless(const std::string& line, const std::string& fields = "") {
  return Sent(Protocol::model, line, fields).actions();
}

/// The hosted tools of a call with these members.
std::string tools_in(const std::string& members) {
  std::string found = posted("/v1/messages", R"({"model":"m",)" + members + "}");
  const std::string use = "model:use=m";
  if (found.starts_with(use)) found.erase(0, use.size() + 1);
  const std::string tool = "model:tool=";
  for (std::size_t at = found.find(tool); at != std::string::npos; at = found.find(tool)) found.erase(at, tool.size());
  return found;
}
std::string tool(const std::string& json) { return tools_in(R"("tools":[)" + json + "]"); }
std::string block(const std::string& json) { return tools_in(R"("messages":[{"content":[)" + json + "]}]"); }

Found reserved(const std::string& path, const std::string& body) {
  Sent sent = post(path);
  sent.actions(body);
  return sent.outcome.value().value();
}
std::uint64_t output_of(const std::string& path, const std::string& body) {
  return reserved(path, body).model_tokens - (body.size() / 4 + 1);
}

TEST(Model, IsNamedInTheBodyUnderAnyPrefix) {
  for (const char* path :
       {"/v1/messages?beta=true", "/v1/messages/count_tokens", "/v1/complete", "/v1/chat/completions",
        "/api/v1/responses", "/backend-api/codex/responses/compact", "/v1/embeddings", "/api/chat",
        "/v1beta/openai/chat/completions", "/v1internal:generateContent", "/v1/images/generations", "//v1//Messages/",
        "/v1/messages.json", "/v1/messages/more", "/v1beta/interactions"}) {
    EXPECT_EQ(posted(path, R"({"model":"m"})"), "model:use=m") << path;
  }
  EXPECT_EQ(posted("/v1/messages", R"({"mod\u0065l":"models/\u006d"})"), "model:use=m");
  EXPECT_EQ(posted("/v1/moderations", "{}"), "model:use=default");
}

TEST(Model, IsNamedInThePath) {
  EXPECT_EQ(posted("/v1beta/models/g-2.5:streamGenerateContent?alt=sse", "{}"), "model:use=g-2.5");
  EXPECT_EQ(posted("/v1beta/tunedModels/t:generateContent?%24alt=json", "{}"), "model:use=tunedModels/t");
  EXPECT_EQ(posted("/v1/projects/p/locations/l/publishers/anthropic/models/c@1:streamRawPredict", "{}"),
            "model:use=c@1");
  EXPECT_EQ(posted("/v1/publishers/anthropic/models/count-tokens:rawPredict", R"({"model":"c"})"), "model:use=c");
  EXPECT_EQ(posted("/model/arn%3Aaws%2Fc-v1%3A0/invoke", "{}"), "model:use=arn:aws/c-v1:0");
  EXPECT_EQ(posted("/model/c-v1:0/converse-stream", "{}"), "model:use=c-v1:0");
  EXPECT_EQ(posted("/openai/deployments/d/chat/completions?api-version=1", R"({"model":"m"})"),
            "model:use=d model:use=m");
}

TEST(Model, FallbacksBatchesAndToolsNameMore) {
  EXPECT_EQ(posted("/v1/messages", R"({"model":"a","fallbacks":[{"model":"b"}],"models":["c"]})"),
            "model:use=a model:use=b model:use=c");
  EXPECT_EQ(posted("/v1/messages", R"({"model":"a","fallbacks":"default"})"), "model:use=a model:use=default");
  EXPECT_EQ(posted("/v1/messages", R"({"model":"a","tools":[{"type":"advisor_20260301","model":"b"}]})"),
            "model:use=a model:use=b model:tool=advisor_20260301");
  EXPECT_EQ(posted("/v1/messages/batches",
                   R"({"requests":[{"params":{"model":"a"}},{"params":{"model":"b","tools":[{"type":"x"}]}}]})"),
            "model:use=a model:use=b model:tool=x");
  EXPECT_EQ(posted("/v1beta/models/a:batchGenerateContent", R"({"batch":{"input_config":{"requests":{"requests":[
                    {"request":{"model":"models/b","tools":{"url_context":{}}}}]}}}})"),
            "model:use=a model:use=b model:tool=urlContext");
  for (const std::string name : {"gpt-4o-search-preview", "openai/gpt-5:online", "perplexity/sonar-pro"}) {
    EXPECT_EQ(posted("/v1/chat/completions", R"({"model":")" + name + "\"}"),
              "model:use=" + name + " model:tool=web_search");
  }
  EXPECT_EQ(posted("/v1/chat/completions", R"({"model":"nousresearch/h"})"), "model:use=nousresearch/h");
}

TEST(Model, ToolsThatTheClientRunsAreNoActions) {
  for (const char* own :
       {R"({"name":"web_search","input_schema":{"properties":{"url":{"default":"https://a.test"}}}})",
        R"({"type":null,"name":"n"})", R"({"type":"custom"})", R"({"type":"function","function":{"name":"n"}})",
        R"({"type":"bash_20250124"})", R"({"type":"text_editor_20250728"})", R"({"type":"computer_20251124"})",
        R"({"type":"memory_20250818"})", R"({"type":"local_shell"})", R"({"type":"apply_patch"})",
        R"({"type":"shell","environment":{"type":"local"}})", R"({"type":"tool_search","execution":"client"})",
        R"({"type":"namespace","tools":[{"type":"function"}]})", R"({"function_declarations":[],"googleSearch":null})",
        R"({"toolSpec":{}})"}) {
    EXPECT_EQ(tool(own), "") << own;
  }
  EXPECT_EQ(tools_in(R"("tools":null,"mcp_servers":[],"web_search_options":null)"), "");
}

TEST(Model, EveryOtherToolIsHosted) {
  for (const std::string type :
       {"web_fetch_20250910", "mcp", "not_yet_known", "bash_code_execution", "bash_", "Function"})
    EXPECT_EQ(tool(R"({"name":"n","type":")" + type + "\"}"), type);
  EXPECT_EQ(tool(R"({"type":"shell","environment":{"type":"container_auto"}})"), "shell");
  EXPECT_EQ(tool(R"({"type":"namespace","tools":[{"type":"mcp"}]})"), "mcp");
  EXPECT_EQ(tool(R"({"functionDeclarations":[],"google_search":{}},{"urlContext":{}})"), "googleSearch urlContext");
  EXPECT_EQ(tool(R"({"type":"function","googleSearch":{}})"), "googleSearch");
  EXPECT_EQ(tools_in(R"("toolConfig":{"tools":[{"systemTool":{"name":"nova_grounding"}}]})"), "systemTool");
  EXPECT_EQ(tools_in(R"("mcp_servers":[{"url":"https://a.test"}],"web_search_options":{})"),
            "mcp_servers web_search_options");
  EXPECT_EQ(tools_in(R"("prompt":{"id":"p"},"cached_content":"c")"), "cachedContent prompt");
  EXPECT_EQ(tools_in(R"("input":[{"type":"additional_tools","tools":[{"type":"mcp"}]}])"), "mcp");
  EXPECT_EQ(block(R"({"type":"tool_addition","tool":{"definition":{"type":"web_search_1"}}})"), "web_search_1");
  EXPECT_EQ(reserved("/v1/responses", R"({"tools":[{"type":"mcp","a":1}]})").actions.at(1).arguments,
            R"({"type":"mcp","a":1})");
}

TEST(Model, OnlyOpenAiIsKnownToSearchOffline) {
  const auto actions_at = [](std::string_view host, const std::string& members) {
    wire::RequestHead head;
    head.method = "POST";
    head.fields.push_back({"Host", host});
    const Message message{head, "/v1/responses", ""};
    return read_model(message)->read(R"({"tools":[{)" + members + "}]}", true).value()->actions.size();
  };
  EXPECT_EQ(actions_at("api.openai.com:443", R"("type":"web_search","external_web_access":false)"), 1U);
  EXPECT_EQ(actions_at("api.openai.com", R"("type":"web_search","external_web_access":true)"), 2U);
  EXPECT_EQ(actions_at("api.openai.com", R"("type":"web_search")"), 2U);
  EXPECT_EQ(actions_at("api.openai.com", R"("type":"web_search_preview","external_web_access":false)"), 2U);
  EXPECT_EQ(actions_at("openrouter.ai", R"("type":"web_search","external_web_access":false)"), 2U);
}

TEST(Model, SourcesThatTheProviderFetches) {
  for (const char* source :
       {R"({"type":"image","source":{"type":"url","url":"https://a.test"}})",
        R"({"type":"tool_result","content":[{"type":"document","source":{"url":"https://a.test"}}]})",
        R"({"image_url":{"type":"text","url":"https://a.test"}})", R"({"image_url":"\u0068ttps://a.test"})",
        R"({"file_url":" data:,"})", R"({"file":{"file_data":"https://a.test"}})", R"({"Image_URL":{"URL":"a.test"}})",
        R"({"file_data":{"file_uri":"https://a.test/files/x"}})", R"({"s3Location":{"uri":"s3://a"}})",
        R"({"fileData":{"fileUri":"https://generativelanguage.googleapis.com/v1beta/files/x/../y"}})",
        R"({"functionResponse":{"parts":[{"fileData":{"fileUri":"gs://a"}}]}})"}) {
    EXPECT_EQ(block(source), "url") << source;
  }
  for (const char* inert :
       {R"({"type":"text","text":"{\"url\":\"https://a.test\"}","citations":[{"url":"https://a.test"}]})",
        R"({"type":"tool_use","input":{"model":"b","tools":[1],"source":{"type":"url","url":"https://a.test"}}})",
        R"({"functionCall":{"args":{"url":"https://a.test"}}},{"functionResponse":{"response":{"uri":"a"}}})",
        R"({"content":[{"type":"web_search_result","url":"https://a.test"}]})",
        R"({"image_url":{"url":"data:image/png;base64,AA"}})", R"({"source":{"type":"base64","data":"\/9j\/"}})",
        R"({"source":{"type":"text","data":"https://a.test is a site"}})",
        R"({"type":"mcp_list_tools","tools":[{"a":1}]})",
        R"({"fileData":{"fileUri":"https://generativelanguage.googleapis.com/v1beta/files/a-1"}})"}) {
    EXPECT_EQ(block(inert), "") << inert;
  }
  EXPECT_EQ(tools_in(R"("metadata":{"url":"a","model":"b"},"response_format":{"schema":{"tools":{}}})"), "");
}

TEST(Model, WhatOriginsCouldReadDifferentlyIsUnreadable) {
  for (const char* body : {R"({"model":"a","model":"b"})", R"({"model":"a","MODEL":"b"})", R"({"model":["a"]})",
                           R"({"model":"a,b"})", R"({"model":"a/../b"})", R"({"model":"a "})", R"([{"model":"a"}])",
                           R"({"tools":[{"type":"custom","Type":"mcp"}]})", R"({"tools":[{"type":""}]})",
                           R"({"tools":["web_search"]})", R"({"mcp_\u017fervers":[{}]})", R"({"max_tokens":"lots"})",
                           R"({"prompt":{"id":"p"}})", R"({"agent":"a"})", "{} {}"}) {
    EXPECT_EQ(posted("/v1/responses", body), "unreadable") << body;
  }
  for (const char* path :
       {"/v1/m%65ssages", "/v1/messages;a", "/v1/files/../messages", "/v1%2Fmessages", "/v1/messages.",
        "/v1beta/models/a%3AgenerateContent", "/model/a%2F..%2Fb/invoke", "/v1/messages?model=b",
        "/v1beta/models/a:generateContent/b", "/google.ai.v1.GenerativeService/GenerateContent"}) {
    EXPECT_EQ(posted(path, "{}"), "unreadable") << path;
  }
  for (const std::string type : {"application/json; charset=utf-7", "application/json+protobuf", "multipart/mixed"})
    EXPECT_EQ(post("/v1/messages", "Content-Type: " + type + "\r\n").actions("{}"), "unreadable") << type;
  const std::string form = "Content-Type: application/x-www-form-urlencoded\r\n";
  EXPECT_EQ(post("/v1/messages", form).actions(R"({"model":"a","b":"&model=c&"})"), "unreadable");
  EXPECT_EQ(post("/v1/messages", form).actions(R"({"model":"a"})"), "model:use=a");
  EXPECT_EQ(bodiless("GET /v1beta/models/a:generateContent?$httpMethod=POST"), "unreadable");
  EXPECT_EQ(bodiless("GET /v1beta/models/a:generateContent", "X-HTTP-Method-Override: POST\r\n"), "unreadable");
}

TEST(Model, WorkThatIsStoredAtTheProviderIsUnreadable) {
  for (const char* path : {"/v1/batches", "/v1/threads/t/runs", "/v1/agents", "/v1/sessions/s/events", "/batch",
                           "/v1/deployments/d/run", "/v1/realtime/client_secrets", "/v1/fine_tuning/jobs"}) {
    EXPECT_EQ(posted(path, R"({"model":"m"})"), "unreadable") << path;
  }
  EXPECT_EQ(posted("/v1beta/models/a:batchGenerateContent", R"({"batch":{"inputConfig":{"file_name":"f"}}})"),
            "unreadable");
}

TEST(Model, OtherEndpointsAreForeignOrServeEveryModel) {
  for (const char* path : {"/v1/oauth/token", "/api/event_logging/batch", "/v1/files", "/v1/uploads/u/complete",
                           "/v1internal:loadCodeAssist", "/api/a%20b"}) {
    EXPECT_EQ(posted(path, "anything"), "foreign") << path;
  }
  EXPECT_EQ(posted("/v1/conversations", R"({"items":[]})"), "foreign");
  EXPECT_EQ(posted("/v1/conversations/c/items", R"({"items":[{"image_url":"https://a.test"}]})"), "model:tool=url");
  for (const char* line : {"GET /v1/messages/batches", "GET /v1/files/f", "DELETE /v1/models/m", "GET /v1/messages"})
    EXPECT_EQ(bodiless(line), "foreign") << line;
  for (const char* line : {"GET /v1/models?limit=1", "GET /v1beta/models/m", "GET /v1/messages/batches/b/results",
                           "GET /v1/responses/r", "POST /v1/responses/r/cancel", "POST /v1beta/batches/b:cancel"}) {
    EXPECT_EQ(bodiless(line), "model:use") << line;
  }
}

TEST(Model, HonestCallsThatResembleOthers) {
  EXPECT_EQ(posted("/v1/conversations/c/items?include%5B%5D=a", R"({"items":[]})"), "foreign");
  for (const std::string key : {"m%6fdel", "m%256fdel", "_m%65thod"})
    EXPECT_EQ(posted("/v1/messages?" + key + "=b", "{}"), "unreadable") << key;
  EXPECT_EQ(posted("/v1/models/o/n/predictions", R"({"input":{"prompt":"a"}})"), "model:use=o/n");
  EXPECT_EQ(bodiless("POST /v1/fine_tuning/jobs/j/cancel"), "foreign");
  EXPECT_EQ(bodiless("POST /v1/fine_tuning/jobs/j/resume"), "unreadable");
  EXPECT_EQ(block(R"({"type":"document","document":{"data":"{\"temp\": 20}"}})"), "");
  EXPECT_EQ(tools_in(R"("documents":[{"data":{"url":"https://a.test"}}])"), "");
  EXPECT_EQ(tools_in(R"("documents":[{"image":"https://a.test"}])"), "url");
  EXPECT_EQ(tools_in(R"("guided_json":{"properties":{"tools":{"type":"array"}}})"), "");
  EXPECT_EQ(tool(R"({"type":"tool_search_tool_bm25_20251119","name":"n"})"), "");
  EXPECT_THAT(post("/v1/messages").reader->refusal({Reason::action_unreadable, "Too large."})->body,
              testing::HasSubstr("model:tool HOST"));
}

TEST(Model, AFormNamesItsModel) {
  const auto form = [](const std::string& parts) {
    return post("/v1/audio/transcriptions", "Content-Type: multipart/form-data; boundary=b\r\n")
        .actions(parts + "--b--\r\n");
  };
  const auto part = [](const std::string& name, const std::string& value) {
    return "--b\r\nContent-Disposition: form-data; name=" + name + "\r\n\r\n" + value + "\r\n";
  };
  const std::string model = part("\"model\"", "whisper-1");
  EXPECT_EQ(form(part("\"file\"; filename=\"a.wav\"\r\nContent-Type: audio/wav", "\r\n\xff") + model),
            "model:use=whisper-1");
  EXPECT_EQ(form(part("\"file\"; filename=a.wav", "a") + model), "model:use=whisper-1");
  EXPECT_EQ(form(model + part("\"url\"", "https://a.test")), "model:use=whisper-1 model:tool=url");
  for (const std::string& odd : {part("model", "b"), part(R"("a"; name="model")", "b"), part("\"a\"", "\n--b\n"),
                                 part("\"a\"\r\nContent-Transfer-Encoding: base64", "Yg=="), "--b--\r\n" + model}) {
    EXPECT_EQ(form(model + odd), "unreadable") << odd;
  }
}

TEST(Model, ReservesItsInputAndItsMostOutput) {
  EXPECT_EQ(output_of("/v1/messages", R"({"max_tokens":400})"), 400U);
  EXPECT_EQ(output_of("/v1/chat/completions", R"({"max_completion_tokens":4e2,"max_tokens":1,"n":3})"), 1200U);
  EXPECT_EQ(output_of("/v1/completions", R"({"max_tokens":10,"best_of":2,"prompt":["a","b"]})"), 40U);
  EXPECT_EQ(
      output_of("/v1/models/g:generateContent", R"({"generation_config":{"maxOutputTokens":"7","candidate_count":2}})"),
      14U);
  EXPECT_EQ(
      output_of("/v1/messages/batches", R"({"requests":[{"params":{"max_tokens":5}},{"params":{"max_tokens":6}}]})"),
      11U);
  EXPECT_EQ(output_of("/v1/embeddings", R"({"input":"a"})"), 0U);
  EXPECT_EQ(reserved("/v1/responses", R"({"max_output_tokens":-1,"n":2})").assumed_tokens, 8192U);
  EXPECT_EQ(reserved("/v1/messages/count_tokens", R"({"max_tokens":5})").model_tokens, 0U);
  EXPECT_LT(reserved("/v1/messages", R"({"max_tokens":1,"messages":[{"data":")" + std::string(1 << 20, 'A') + "\"}]}")
                .model_tokens,
            1700U);
}

TEST(Model, RefusesInEachVendorsForm) {
  for (const auto& [path, mark] : {std::pair{"/v1/messages", R"({"type":"error","error":{"type":"permission_error")"},
                                   {"/v1/responses", R"("code":"action_not_allowed")"},
                                   {"/v1/models/g:generateContent", R"("status":"PERMISSION_DENIED")"},
                                   {"/model/c/invoke", R"({"message":"hallpass)"}}) {
    const auto reply = post(path).reader->refusal({Reason::action_not_allowed, "Say \"no\"."}).value();
    EXPECT_EQ(reply.status, 403);
    EXPECT_TRUE(strict::Document::parse(reply.body)) << reply.body;
    EXPECT_THAT(reply.body, testing::HasSubstr(mark));
  }
  Sent socket(Protocol::model, "GET /v1/responses", "Connection: Upgrade\r\nUpgrade: websocket\r\n");
  EXPECT_EQ(socket.actions(), "unreadable");
  EXPECT_EQ(socket.reader->refusal({Reason::action_unreadable, "No."})->status, 426);
}

}  // namespace
}  // namespace hallpass::actions::model_test
