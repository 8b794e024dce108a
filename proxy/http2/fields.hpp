#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proxy/wire/http_head.hpp"

// Heads and trailers, from HTTP/2's lists of fields to HTTP/1.1's text and back. No I/O.
namespace hallpass::http2 {

class FieldList {
 public:
  /// The name is put in lower case.
  void add(std::string_view name, std::string_view value);
  void clear();

  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  wire::Field operator[](std::size_t index) const;
  std::optional<std::string_view> find(std::string_view name) const;

  /// The size that SETTINGS_MAX_HEADER_LIST_SIZE limits (RFC 9113 section 6.5.2).
  std::size_t weight() const { return text_.size() + 32 * entries_.size(); }

 private:
  struct Entry {
    std::size_t name;
    std::size_t value;
    std::size_t end;
  };

  std::string text_;
  std::vector<Entry> entries_;
};

/// An HTTP/1.1 head that still lacks its framing field and its empty line.
struct OpenHead {
  std::string text;
  std::optional<std::uint64_t> length;  ///< As declared.
  bool expects_trailers = false;        ///< It announces some, or is gRPC.
  int status = 0;                       ///< Of a reply.
};

// These three give nothing for a list that is malformed, or whose text could be read as anything but that list.
std::optional<OpenHead> request_text(const FieldList& fields);
std::optional<OpenHead> reply_text(const FieldList& fields);
std::optional<std::string> trailer_text(const FieldList& fields);

/// Nothing for a request that a plain stream cannot carry.
std::optional<FieldList> request_fields(const wire::RequestHead& head);
FieldList reply_fields(const wire::ReplyHead& head);
/// From the last chunk of a body as wire::BodyCopier writes it.
FieldList trailer_fields(std::string_view last_chunk);

}  // namespace hallpass::http2
