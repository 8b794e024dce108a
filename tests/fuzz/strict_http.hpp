#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

// A reader of HTTP/1.1 that shares no code with proxy/wire, and accepts only what has one reading under RFC 9112:
// no folded line, bare CR or LF, chunk extension, repeated length, or length beside a coding.
namespace hallpass::fuzz::pedant {

using Fields = std::vector<std::pair<std::string, std::string>>;

struct Message {
  std::string start;  ///< "GET /path" or "200".
  Fields fields;      ///< With names in lower case.
  std::string body;
  Fields trailers;

  std::vector<std::string> values(std::string_view name) const;
  bool operator==(const Message&) const = default;
};

struct Stream {
  std::vector<Message> messages;  ///< The whole ones.
  bool cut_short = false;         ///< The start of one more follows.
  bool malformed = false;
};

Stream read_requests(std::string_view bytes);
/// A body without framing is whole only if the sender has `closed`.
Stream read_replies(std::string_view bytes, bool to_head_request, bool closed);

}  // namespace hallpass::fuzz::pedant
