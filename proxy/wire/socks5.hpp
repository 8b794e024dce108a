#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "grants/rules/host.hpp"

// SOCKS5 (RFC 1928) with user names and passwords (RFC 1929).
namespace hallpass::wire::socks5 {

inline constexpr char version = 5;

/// A message at the start of some input. `size` is 0 while more is needed; `value` is unset if it is malformed.
template <class T>
struct Parsed {
  std::size_t size = 0;
  std::optional<T> value;
};

struct Greeting {
  bool offers_nothing = false;  ///< "No authentication required".
  bool offers_password = false;
};

struct Request {
  bool is_connect = false;
  std::optional<Destination> destination;  ///< Unset if its host or port is not valid.
};

Parsed<Greeting> parse_greeting(std::string_view input);
/// The password. The user name means nothing.
Parsed<std::string> parse_login(std::string_view input);
Parsed<Request> parse_request(std::string_view input);

inline constexpr std::string_view choose_nothing{"\x05\x00", 2};
inline constexpr std::string_view choose_password{"\x05\x02", 2};
inline constexpr std::string_view no_acceptable_method{"\x05\xff", 2};
inline constexpr std::string_view login_accepted{"\x01\x00", 2};
inline constexpr std::string_view login_refused{"\x01\x01", 2};

/// The answer to a request: success for `allowed`, else the code that comes closest. It reveals no address of ours.
std::string reply(Reason reason);
std::string unsupported_command_reply();

}  // namespace hallpass::wire::socks5
