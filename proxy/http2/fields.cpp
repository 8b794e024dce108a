#include "proxy/http2/fields.hpp"

#include <utility>

#include "proxy/wire/http_syntax.hpp"

namespace hallpass::http2 {
namespace {

using wire::crlf;
using wire::FieldKind;

/// RFC 9113 section 8.2.2.
bool is_connection_specific(FieldKind kind) {
  return kind == FieldKind::connection || kind == FieldKind::keep_alive || kind == FieldKind::proxy_connection ||
         kind == FieldKind::transfer_encoding || kind == FieldKind::upgrade || kind == FieldKind::http2_settings;
}

bool is_pseudo(std::string_view name) { return name.starts_with(':'); }

bool is_well_formed(const wire::Field& field) {
  return wire::is_token(field.name) && wire::is_field_value(field.value);
}

/// Not empty, and free of spaces and control characters.
bool is_word(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) { return c > ' ' && c != 0x7f; });
}

/// Anything else would be an absolute URL or an authority in the request line, and would outrank Host.
bool is_origin_form(std::string_view method, std::string_view path) {
  return method != "CONNECT" && is_word(path) && (path.front() == '/' || (path == "*" && method == "OPTIONS"));
}

/// HTTP/2 has no phrases, and some HTTP/1.1 clients show nothing else of an error.
std::string_view phrase_for(int status) {
  static constexpr auto phrases = std::to_array<std::pair<int, std::string_view>>({{100, "Continue"},
                                                                                   {200, "OK"},
                                                                                   {201, "Created"},
                                                                                   {202, "Accepted"},
                                                                                   {204, "No Content"},
                                                                                   {206, "Partial Content"},
                                                                                   {301, "Moved Permanently"},
                                                                                   {302, "Found"},
                                                                                   {303, "See Other"},
                                                                                   {304, "Not Modified"},
                                                                                   {307, "Temporary Redirect"},
                                                                                   {308, "Permanent Redirect"},
                                                                                   {400, "Bad Request"},
                                                                                   {401, "Unauthorized"},
                                                                                   {403, "Forbidden"},
                                                                                   {404, "Not Found"},
                                                                                   {405, "Method Not Allowed"},
                                                                                   {409, "Conflict"},
                                                                                   {410, "Gone"},
                                                                                   {413, "Content Too Large"},
                                                                                   {422, "Unprocessable Content"},
                                                                                   {429, "Too Many Requests"},
                                                                                   {500, "Internal Server Error"},
                                                                                   {502, "Bad Gateway"},
                                                                                   {503, "Service Unavailable"},
                                                                                   {504, "Gateway Timeout"}});
  for (const auto& [known, phrase] : phrases) {
    if (known == status) return phrase;
  }
  return {};
}

/// Appends all but the pseudo-headers, Host and the framing. `host` is empty for a reply.
bool append_fields(OpenHead& head, const FieldList& fields, std::string_view host) {
  std::string cookies;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const wire::Field field = fields[i];
    if (is_pseudo(field.name)) continue;
    if (!is_well_formed(field)) return false;
    const std::string_view value = wire::trim_blanks(field.value);
    const FieldKind kind = wire::field_kind(field.name);
    if (kind == FieldKind::content_length) {
      if (head.length) return false;
      head.length = lexical::parse_number(value, wire::max_content_length);
      if (!head.length) return false;
    } else if (kind == FieldKind::host) {
      if (!host.empty() && !wire::equals_any_case(value, host)) return false;  // RFC 9113 section 8.3.1
    } else if (field.name == "cookie") {
      cookies.append(cookies.empty() ? "" : "; ").append(value);  // RFC 9113 section 8.2.3
    } else if (!is_connection_specific(kind)) {
      wire::append_field(head.text, field.name, value);
    }
  }
  if (!cookies.empty()) wire::append_field(head.text, "cookie", cookies);
  head.expects_trailers = fields.find("trailer") ||
                          wire::starts_with_any_case(fields.find("content-type").value_or(""), "application/grpc");
  return true;
}

/// Adds all but Host, Content-Length and what is for one hop.
void add_end_to_end_fields(FieldList& out, const wire::Head& head) {
  std::string options;
  for (const wire::Field& field : head.fields) {
    if (wire::equals_any_case(field.name, "connection")) options.append(field.value).push_back(',');
  }
  for (const wire::Field& field : head.fields) {
    const FieldKind kind = wire::field_kind(field.name);
    if (kind == FieldKind::host || kind == FieldKind::content_length || kind == FieldKind::te) continue;
    if (!is_connection_specific(kind) && !wire::list_contains(options, field.name)) out.add(field.name, field.value);
  }
}

}  // namespace

void FieldList::add(std::string_view name, std::string_view value) {
  const std::size_t start = text_.size();
  text_.append(name).append(value);
  char* const stored = text_.data() + start;
  std::transform(stored, stored + name.size(), stored, wire::to_lower);
  entries_.push_back({start, start + name.size(), text_.size()});
}

void FieldList::clear() {
  text_.clear();
  entries_.clear();
}

wire::Field FieldList::operator[](std::size_t index) const {
  const Entry& entry = entries_[index];
  const std::string_view text = text_;
  return {text.substr(entry.name, entry.value - entry.name), text.substr(entry.value, entry.end - entry.value)};
}

std::optional<std::string_view> FieldList::find(std::string_view name) const {
  for (std::size_t i = 0; i < size(); ++i) {
    if (const wire::Field field = (*this)[i]; field.name == name) return field.value;
  }
  return std::nullopt;
}

std::optional<OpenHead> request_text(const FieldList& fields) {
  const std::string_view method = fields.find(":method").value_or("");
  const std::string_view path = fields.find(":path").value_or("");
  const std::string_view scheme = fields.find(":scheme").value_or("");
  const std::string_view host = fields.find(":authority").value_or(fields.find("host").value_or(""));
  if (!wire::is_token(method) || !is_origin_form(method, path) || fields.find(":protocol")) return std::nullopt;
  if (scheme != "https" && scheme != "http") return std::nullopt;
  if (!is_word(host) || host.find_first_of("@/\\?#") != host.npos) return std::nullopt;

  OpenHead head;
  head.text.reserve(fields.weight());
  head.text.append(method).append(" ").append(path).append(" HTTP/1.1\r\n");
  wire::append_field(head.text, "Host", host);
  if (!append_fields(head, fields, host)) return std::nullopt;
  return head;
}

std::optional<OpenHead> reply_text(const FieldList& fields) {
  const std::string_view code = fields.find(":status").value_or("");
  const std::uint64_t status = lexical::parse_number(code).value_or(0);
  if (code.size() != 3 || status < 100 || status == 101) return std::nullopt;  // RFC 9113 section 8.6

  OpenHead head;
  head.status = static_cast<int>(status);
  head.text.reserve(fields.weight());
  head.text.append("HTTP/1.1 ").append(code).append(" ").append(phrase_for(head.status)).append(crlf);
  if (!append_fields(head, fields, {})) return std::nullopt;
  return head;
}

std::optional<std::string> trailer_text(const FieldList& fields) {
  std::string text;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const wire::Field field = fields[i];
    if (!is_well_formed(field)) return std::nullopt;
    if (wire::field_kind(field.name) != FieldKind::other) continue;
    wire::append_field(text, field.name, wire::trim_blanks(field.value));
  }
  return text;
}

std::optional<FieldList> request_fields(const wire::RequestHead& head) {
  std::string_view authority = head.find("host").value_or("");
  if (head.websocket || !is_origin_form(head.method, head.target) || !is_word(authority)) return std::nullopt;
  // Clients leave out the default port, and some origins match and sign the authority as text.
  if (authority.ends_with(":443")) authority.remove_suffix(4);

  FieldList fields;
  fields.add(":method", head.method);
  fields.add(":scheme", "https");
  fields.add(":authority", authority);
  fields.add(":path", head.target);
  add_end_to_end_fields(fields, head);
  if (head.accepts_trailers()) fields.add("te", "trailers");
  if (head.content_length) fields.add("content-length", std::to_string(*head.content_length));
  return fields;
}

FieldList reply_fields(const wire::ReplyHead& head) {
  FieldList fields;
  fields.add(":status", std::to_string(head.status));
  add_end_to_end_fields(fields, head);
  // The length of a gRPC reply that is only trailers was made up for HTTP/1.1, and would show as the call's metadata.
  const bool trailers_only = head.content_length == 0U && fields.find("grpc-status");
  if (head.content_length && head.status >= 200 && head.status != 204 && !trailers_only) {
    fields.add("content-length", std::to_string(*head.content_length));
  }
  return fields;
}

FieldList trailer_fields(std::string_view last_chunk) {
  FieldList fields;
  for (std::size_t end = last_chunk.find(crlf); end != last_chunk.npos; end = last_chunk.find(crlf)) {
    const std::string_view line = last_chunk.substr(0, end);
    last_chunk.remove_prefix(end + crlf.size());
    const std::size_t colon = line.find(':');
    if (colon != line.npos) fields.add(line.substr(0, colon), wire::trim_blanks(line.substr(colon + 1)));
  }
  return fields;
}

}  // namespace hallpass::http2
