#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace hallpass {

/// A URL from a configuration or a variable, cut into parts that are not checked yet. The views point into it.
struct UrlParts {
  std::string scheme;  ///< In lower case; empty where there is none.
  std::optional<std::string_view> credentials;
  std::string_view authority;  ///< "host[:port]"
  std::string_view path;       ///< With the query and the fragment.
};

/// The credentials end at the authority's last "@", because people leave that character unescaped in passwords.
/// Boost.URL refuses that, and its version 1.81 reads the host of "http://10.0.0.1.example.com:8080" as 10.0.0.1.
UrlParts split_url(std::string_view url);

/// `text` as one path segment or query value.
std::string url_encode(std::string_view text);
/// Nothing where a "%" is not followed by two hexadecimal digits.
std::optional<std::string> percent_decoded(std::string_view text);

}  // namespace hallpass
