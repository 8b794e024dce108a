#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "grants/rules/host.hpp"

// As much of RFC 1035 as a server needs that answers one question with at most one IPv4 address.
namespace hallpass::wire::dns {

/// No query with one question comes near this, even with EDNS padding.
inline constexpr std::size_t max_query_size = 4096;

enum class Code : std::uint8_t { ok = 0, malformed = 1, server_failure = 2, no_such_name = 3, not_implemented = 4 };

/// It points into the message that it was parsed from.
struct Query {
  std::string_view header;
  std::string_view question;   ///< As sent, since some clients check its letter case. Empty unless `fault` is `ok`.
  Code fault = Code::ok;       ///< Why the question was not read.
  std::optional<Host> name;    ///< Unset if it is no valid host name. Never an address.
  bool wants_address = false;  ///< Type A in class IN.
};

/// Nothing for what must get no reply: a message shorter than a header, or one that is itself a reply.
/// Whatever follows the question, such as EDNS options, is not read.
std::optional<Query> parse_query(std::string_view message);

/// A reply without records. It is never longer than the query.
std::string reply(const Query& query, Code code);
/// A reply with one A record, which takes 16 bytes.
std::string reply(const Query& query, const Address& address, std::uint16_t ttl_seconds);

}  // namespace hallpass::wire::dns
