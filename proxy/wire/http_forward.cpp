#include "proxy/wire/http_forward.hpp"

#include <vector>

#include "proxy/wire/http_syntax.hpp"

namespace hallpass::wire {
namespace {

constexpr std::string_view websocket_fields = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
constexpr std::string_view chunked_field = "Transfer-Encoding: chunked\r\n";

/// The fields that Connection names as being for this hop alone (RFC 9110 section 7.6.1). The usual options name
/// nothing that would be passed on, and leaving them out spares an allocation.
std::vector<std::string_view> named_in_connection(const Head& head) {
  std::vector<std::string_view> names;
  for (const Field& field : head.fields) {
    if (!equals_any_case(field.name, "connection")) continue;
    for (std::string_view list = field.value; !list.empty();) {
      const std::string_view option = take_item(list);
      if (!equals_any_case(option, "close") && field_kind(option) == FieldKind::other) names.push_back(option);
    }
  }
  return names;
}

/// Host and the framing fields are written from what was parsed and never copied, so no option can remove them.
void append_end_to_end_fields(std::string& out, const Head& head) {
  const std::vector<std::string_view> dropped = named_in_connection(head);
  for (const Field& field : head.fields) {
    const FieldKind kind = field_kind(field.name);
    if (kind != FieldKind::other && kind != FieldKind::expect) continue;
    if (std::ranges::any_of(dropped, [&](std::string_view name) { return equals_any_case(name, field.name); }))
      continue;
    append_field(out, field.name, field.value);
  }
}

void append_host(std::string& out, const Target& target) {
  const Destination& destination = target.destination;
  out.append("Host: ").append(destination.host.text());
  if (destination.port != (target.tls ? 443 : 80)) {
    out += ':';
    append_number(out, destination.port);
  }
  out += crlf;
}

void append_reply_framing(std::string& out, const ReplyHead& head, const Delivery& delivery) {
  if (delivery.chunked && head.framing.has_body()) {
    out += chunked_field;
  } else if (head.content_length && (head.status != 204 || *head.content_length == 0)) {
    append_content_length(out, *head.content_length);
  }
}

}  // namespace

void append_forwarded_request(std::string& out, const RequestHead& head, const Target& target) {
  out.append(head.method).push_back(' ');
  if (target.path.empty() || target.path.front() == '?') out += '/';
  out.append(target.path).append(" HTTP/1.1\r\n");
  append_host(out, target);
  append_end_to_end_fields(out, head);

  if (head.framing.kind == Framing::Kind::chunked) out += chunked_field;
  if (head.framing.kind == Framing::Kind::length) append_content_length(out, head.framing.length);
  if (head.websocket) {
    out += websocket_fields;
  } else if (head.accepts_trailers()) {
    out += "Connection: TE\r\nTE: trailers\r\n";  // RFC 9110 section 10.1.4 wants both.
  }
  out += crlf;
}

void set_field(std::string& request, std::string_view name, std::optional<std::string_view> value) {
  std::size_t line = request.find('\n') + 1;
  while (request[line] != '\r') {
    const std::size_t size = request.find('\n', line) + 1 - line;
    const std::string_view text = std::string_view(request).substr(line, size);
    if (equals_any_case(text.substr(0, text.find(':')), name)) {
      request.erase(line, size);
    } else {
      line += size;
    }
  }
  if (value) request.insert(line, std::string(name).append(": ").append(*value).append(crlf));
}

std::string for_proxy(std::string_view request, std::string_view authority, std::string_view authorization) {
  std::size_t path = request.find(' ') + 1;
  const std::size_t fields = request.find('\n') + 1;
  std::string out(request.substr(0, path));
  if (request[path] == '*') ++path;  // RFC 9112 section 3.2.4
  out.append("http://").append(authority).append(request.substr(path, fields - path));
  if (!authorization.empty()) append_field(out, "Proxy-Authorization", authorization);
  return out.append(request.substr(fields));
}

void append_forwarded_reply(std::string& out, const ReplyHead& head, const Delivery& delivery) {
  out += "HTTP/1.1 ";
  append_number(out, static_cast<std::uint64_t>(head.status));
  out += ' ';
  // Clients show the phrase of a refusal as our word, so an origin may not speak in our name there either.
  if (!starts_with_any_case(trim_blanks(head.phrase), "hallpass")) out += head.phrase;
  out += crlf;
  append_end_to_end_fields(out, head);

  if (head.websocket) out += websocket_fields;
  if (head.status >= 200) {
    append_reply_framing(out, head, delivery);
    append_persistence(out, delivery.keep_alive, delivery.client_minor_version);
  }
  out += crlf;
}

}  // namespace hallpass::wire
