#pragma once

#include <string>
#include <string_view>

#include "base/text/escape.hpp"
#include "base/text/lexical.hpp"
#include "base/text/url.hpp"

namespace hallpass {

/// Whatever is sent to such a path is meant as GraphQL, be it in a form that we do not know.
inline bool is_graphql_endpoint(std::string_view path) {
  const std::string text = lexical::lowered(percent_decoded(path).value_or(std::string(path)));
  std::string_view last = std::string_view(text).substr(0, text.find_last_not_of('/') + 1);
  last.remove_prefix(last.rfind('/') + 1);
  last = last.substr(0, last.find_first_of(".;"));
  return last == "graphql" || last == "gql";
}

}  // namespace hallpass
