#pragma once

#include <string>

#include "proxy/wire/http_target.hpp"

// Heads as they are passed on: hop-by-hop fields and proxy credentials dropped, framing written by us.
namespace hallpass::wire {

/// Appends the request for the origin, as HTTP/1.1 in origin form, with a Host field made from the target.
void append_forwarded_request(std::string& out, const RequestHead& head, const Target& target);

/// In a request that `append_forwarded_request` began, replaces all fields of that name with one, or with none.
void set_field(std::string& request, std::string_view name, std::optional<std::string_view> value);

/// A request that `append_forwarded_request` began, as another proxy takes it: with an absolute URL, and with
/// `authorization` unless that is empty.
std::string for_proxy(std::string_view request, std::string_view authority, std::string_view authorization);

/// How a reply goes to the client.
struct Delivery {
  bool chunked = false;     ///< The body is sent in chunks. Otherwise it has its own length or ends with a close.
  bool keep_alive = false;  ///< The client's connection stays open.
  int client_minor_version = 1;
};

/// Appends the reply for the client. Content-Length is kept, also on a reply to HEAD and on a 304.
/// A 1xx gets no framing or connection fields, except the upgrade fields of a WebSocket 101.
void append_forwarded_reply(std::string& out, const ReplyHead& head, const Delivery& delivery);

}  // namespace hallpass::wire
