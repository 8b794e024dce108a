#include "proxy/wire/http_syntax.hpp"

namespace hallpass::wire {

FieldKind field_kind(std::string_view name) {
  const auto is = [name](std::string_view known) { return equals_any_case(name, known); };
  switch (name.empty() ? '\0' : to_lower(name.front())) {
    case 'c':
      if (is("content-length")) return FieldKind::content_length;
      if (is("connection")) return FieldKind::connection;
      break;
    case 'e':
      if (is("expect")) return FieldKind::expect;
      break;
    case 'h':
      if (is("host")) return FieldKind::host;
      if (is("http2-settings")) return FieldKind::http2_settings;
      if (starts_with_any_case(name, "hallpass-")) return FieldKind::hallpass;
      break;
    case 'k':
      if (is("keep-alive")) return FieldKind::keep_alive;
      break;
    case 'p':
      if (is("proxy-authorization")) return FieldKind::proxy_authorization;
      if (is("proxy-connection")) return FieldKind::proxy_connection;
      if (starts_with_any_case(name, "proxy-")) return FieldKind::proxy_other;
      break;
    case 't':
      if (is("transfer-encoding")) return FieldKind::transfer_encoding;
      if (is("te")) return FieldKind::te;
      break;
    case 'u':
      if (is("upgrade")) return FieldKind::upgrade;
      break;
    default:
      break;
  }
  return FieldKind::other;
}

void append_field(std::string& out, std::string_view name, std::string_view value) {
  out.append(name).append(": ").append(value).append(crlf);
}

void append_content_length(std::string& out, std::uint64_t length) {
  out += "Content-Length: ";
  append_number(out, length);
  out += crlf;
}

void append_persistence(std::string& out, bool keep_alive, int client_minor_version) {
  if (!keep_alive) {
    out += "Connection: close\r\n";
  } else if (client_minor_version == 0) {
    out += "Connection: keep-alive\r\n";
  }
}

}  // namespace hallpass::wire
