#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "grants/host.hpp"

// Replies that hallpass makes itself.
namespace hallpass::wire {

/// What a reply must know of the request that it answers.
struct ReplyStyle {
  bool keep_alive = false;  ///< Otherwise the reply says "Connection: close".
  bool head_only = false;   ///< The request was a HEAD.
  bool plain_text = false;  ///< The client is git, which shows only text/plain.
  int client_minor_version = 1;
};

/// Appends a refusal: the reason in the status line and the fields, and a problem document.
/// `destination` is null and `decision` empty where there is none.
void append_refusal(std::string& out, Reason reason, const Destination* destination, std::string_view decision,
                    const ReplyStyle& style);

struct LocalReply {
  int status = 200;
  std::string content_type;
  std::string body;
  std::vector<std::pair<std::string, std::string>> fields;
};

/// Appends a reply of the admin API or the task API, with its Content-Length.
void append_local_reply(std::string& out, const LocalReply& reply, const ReplyStyle& style);

}  // namespace hallpass::wire
