#include "base/text/url.hpp"

#include <algorithm>
#include <boost/url/encode.hpp>
#include <boost/url/pct_string_view.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>

#include "base/text/words.hpp"

namespace hallpass {

UrlParts split_url(std::string_view url) {
  constexpr std::string_view separator = "://";
  UrlParts parts;
  if (const std::size_t end = url.find(separator); end < url.find_first_of("/@")) {
    parts.scheme = lowered(url.substr(0, end));
    url.remove_prefix(end + separator.size());
  }
  const std::size_t end = std::min(url.find_first_of("/?#"), url.size());
  parts.authority = url.substr(0, end);
  parts.path = url.substr(end);
  if (const std::size_t at = parts.authority.rfind('@'); at != std::string_view::npos) {
    parts.credentials = parts.authority.substr(0, at);
    parts.authority.remove_prefix(at + 1);
  }
  return parts;
}

std::string url_encode(std::string_view text) { return boost::urls::encode(text, boost::urls::unreserved_chars); }

std::optional<std::string> percent_decoded(std::string_view text) {
  const auto escaped = boost::urls::make_pct_string_view(text);
  return escaped ? std::optional(escaped->decode()) : std::nullopt;
}

}  // namespace hallpass
