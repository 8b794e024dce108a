#include "proxy/wire/http_reply.hpp"

#include <utility>

#include "base/text/token.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass::wire {
namespace {

constexpr std::string_view where_to_look = " (see http://hallpass.internal/)";

std::string_view status_phrase(int status) {
  static constexpr auto phrases = std::to_array<std::pair<int, std::string_view>>({
      {200, "OK"},
      {201, "Created"},
      {202, "Accepted"},
      {204, "No Content"},
      {400, "Bad Request"},
      {401, "Unauthorized"},
      {403, "Forbidden"},
      {404, "Not Found"},
      {405, "Method Not Allowed"},
      {407, "Proxy Authentication Required"},
      {408, "Request Timeout"},
      {409, "Conflict"},
      {411, "Length Required"},
      {413, "Content Too Large"},
      {415, "Unsupported Media Type"},
      {429, "Too Many Requests"},
      {431, "Request Header Fields Too Large"},
      {500, "Internal Server Error"},
      {501, "Not Implemented"},
      {502, "Bad Gateway"},
      {503, "Service Unavailable"},
      {504, "Gateway Timeout"},
  });
  for (const auto& [code, phrase] : phrases) {
    if (code == status) return phrase;
  }
  return {};
}

void append_status(std::string& out, int status) {
  out += "HTTP/1.1 ";
  append_number(out, static_cast<std::uint64_t>(status));
  out += ' ';
}

/// For our own sentences and names, which hold no control characters.
void append_json_text(std::string& out, std::string_view text) {
  while (true) {
    const std::size_t special = std::min(text.find('"'), text.find('\\'));
    out += text.substr(0, special);
    if (special == text.npos) return;
    out += '\\';
    out += text[special];
    text.remove_prefix(special + 1);
  }
}

struct Refusal {
  const ReasonInfo& reason;
  int status;
  std::string_view summary;  ///< "hallpass: host_not_allowed example.com:443". Safe in a phrase and in JSON.
  std::string_view decision;
  std::string_view flaw;
  std::string_view particular;

  std::string_view sentence() const {
    if (!particular.empty()) return particular;
    return flaw.empty() ? reason.sentence : flaw;
  }
};

void append_problem(std::string& out, const Refusal& refusal, bool nested) {
  out.append(R"({"type":"urn:hallpass:reason:)").append(refusal.reason.name);
  out.append(R"(","title":")").append(status_phrase(refusal.status)).append(R"(","status":)");
  append_number(out, static_cast<std::uint64_t>(refusal.status));
  out += R"(,"detail":")";
  append_json_text(out, refusal.sentence());
  out.append(R"(","reason":")").append(refusal.reason.name);
  out += nested ? R"(","error":{"message":")" : R"(","error":")";
  out.append(refusal.summary).append(where_to_look).append(": ");
  append_json_text(out, refusal.sentence());
  out += nested ? "\"}" : "\"";
  if (!refusal.decision.empty()) {
    out += R"(,"decision":")";
    append_json_text(out, refusal.decision);
    out += '"';
  }
  out += "}\n";
}

void append_plain_text(std::string& out, const Refusal& refusal) {
  out.append(refusal.summary).append(where_to_look).append("\n").append(refusal.sentence()).append("\n");
}

/// The codes are those that gRPC gives these statuses when it is told none.
void append_grpc_status(std::string& out, const Refusal& refusal) {
  constexpr std::string_view permission_denied = "7";
  constexpr std::string_view internal = "13";
  constexpr std::string_view unavailable = "14";
  const bool passing = refusal.status == 429 || refusal.status >= 500;
  append_field(out, "grpc-status", passing ? unavailable : refusal.status == 400 ? internal : permission_denied);
  out.append("grpc-message: ").append(refusal.summary).append(where_to_look).append(crlf);
}

void append_refusal_fields(std::string& out, const Refusal& refusal) {
  append_field(out, "Hallpass-Reason", refusal.reason.name);
  if (!refusal.decision.empty()) append_field(out, "Hallpass-Decision", refusal.decision);
  out += "Proxy-Status: hallpass";
  if (!refusal.reason.proxy_error.empty()) out.append("; error=").append(refusal.reason.proxy_error);
  if (!refusal.flaw.empty()) out.append("; details=\"").append(refusal.flaw).append("\"");  // RFC 9209 section 2.1.5
  out += crlf;
  if (refusal.status == 407) out += "Proxy-Authenticate: Basic realm=\"hallpass\"\r\n";
  if (refusal.status == 429) out += "Retry-After: 1\r\n";
}

void append_body(std::string& out, std::string_view body, const ReplyStyle& style) {
  append_content_length(out, body.size());
  append_persistence(out, style.keep_alive, style.client_minor_version);
  out += crlf;
  if (!style.head_only) out += body;
}

void append_rest(std::string& out, const LocalReply& reply, const ReplyStyle& style) {
  // A handler may echo its input into a field, and a line break there would start a field of the client's choice.
  const auto append_checked = [&out](std::string_view name, std::string_view value) {
    if (is_token(name) && is_field_value(value)) append_field(out, name, value);
  };
  if (!reply.content_type.empty()) append_checked("Content-Type", reply.content_type);
  for (const auto& [name, value] : reply.fields) append_checked(name, value);

  if (reply.status == 204) {  // RFC 9110 section 8.6: not even a length.
    append_persistence(out, style.keep_alive, style.client_minor_version);
    out += crlf;
  } else {
    append_body(out, reply.body, style);
  }
}

}  // namespace

Form form_for(std::string_view user_agent, std::string_view content_type) {
  if (user_agent.starts_with("git/")) return Form::plain_text;
  if (content_type.starts_with("application/grpc")) return Form::grpc;
  return user_agent.contains("OpenAI") ? Form::nested_error : Form::problem;
}

void append_refusal(std::string& out, Reason reason, const Destination* destination, std::string_view decision,
                    const ReplyStyle& style, Flaw flaw, const Wording& wording) {
  // Kept between calls, so that a flood of refusals allocates nothing.
  thread_local std::string summary;
  thread_local std::string body;

  const ReasonInfo& about = info(reason);
  summary.assign("hallpass: ").append(about.name);
  if (destination != nullptr) {
    const std::size_t host_start = summary.size() + 1;
    summary.append(" ").append(destination->host.text());
    mask_tokens(summary, host_start);
    summary += ':';
    append_number(summary, destination->port);
  }
  // A reason that has no reply of its own must still not read as a success.
  const int status = wording.form != nullptr ? wording.form->status : about.status >= 400 ? about.status : 403;
  const Refusal refusal{about, status, summary, decision, describe(flaw), wording.sentence};

  append_status(out, refusal.status);
  out.append(summary).append(where_to_look).append(crlf);
  append_refusal_fields(out, refusal);
  body.clear();
  if (wording.form != nullptr) return append_rest(out, *wording.form, style);
  if (style.form == Form::plain_text) {
    out += "Content-Type: text/plain; charset=utf-8\r\n";
    append_plain_text(body, refusal);
  } else if (style.form == Form::grpc) {
    out += "Content-Type: application/grpc\r\n";
    append_grpc_status(out, refusal);
  } else {
    out += "Content-Type: application/problem+json\r\n";
    append_problem(body, refusal, style.form == Form::nested_error);
  }
  append_body(out, body, style);
}

void append_local_reply(std::string& out, const LocalReply& reply, const ReplyStyle& style) {
  append_status(out, reply.status);
  out.append(status_phrase(reply.status)).append(crlf);
  append_rest(out, reply, style);
}

}  // namespace hallpass::wire
