#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "grants/rules/host.hpp"
#include "proxy/wire/reply_flaw.hpp"

// Replies that hallpass makes itself.
namespace hallpass::wire {

/// How a refusal must be written for its client to show it.
enum class Form : std::uint8_t {
  problem,
  plain_text,    ///< git
  nested_error,  ///< OpenAI's SDKs, which read `error.message`.
  grpc,
};

Form form_for(std::string_view user_agent, std::string_view content_type);

/// What a reply must know of the request that it answers.
struct ReplyStyle {
  bool keep_alive = false;  ///< Otherwise the reply says "Connection: close".
  bool head_only = false;   ///< The request was a HEAD.
  Form form = Form::problem;
  int client_minor_version = 1;
};

struct LocalReply {
  int status = 200;
  std::string content_type;
  std::string body;
  std::vector<std::pair<std::string, std::string>> fields;
};

/// What a refusal says in place of its reason's own words.
struct Wording {
  std::string_view sentence;         ///< Without control characters.
  const LocalReply* form = nullptr;  ///< Its status, fields and body.
};

/// Appends a refusal: the reason in the status line and the fields, and a problem document.
/// `destination` is null and `decision` empty where there is none.
void append_refusal(std::string& out, Reason reason, const Destination* destination, std::string_view decision,
                    const ReplyStyle& style, Flaw flaw = Flaw::none, const Wording& wording = {});

/// Appends a reply of the admin API or the task API, with its Content-Length.
void append_local_reply(std::string& out, const LocalReply& reply, const ReplyStyle& style);

}  // namespace hallpass::wire
