#include "proxy/actions/graphql/form.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "base/text/escape.hpp"
#include "base/text/lexical.hpp"
#include "base/text/url.hpp"
#include "proxy/actions/graphql/lexer.hpp"

namespace hallpass::actions::graphql {
namespace {

constexpr auto usual_parameters =
    std::to_array<std::string_view>({"query", "variables", "operationName", "operation_name", "extensions"});

/// Nothing where decoders would differ.
std::optional<std::string> form_decoded(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace(spaced, '+', ' ');
  auto decoded = percent_decoded(spaced);
  if (decoded && !is_utf8(*decoded)) return std::nullopt;
  return decoded;
}

/// The parameter that PHP, Rack, qs or ASP.NET could take `name` for, such as "variables" for " Variables[a]".
std::string_view parameter_behind(std::string_view name) {
  lexical::take_while(name, [](char c) { return c == ' ' || c == '[' || c == ']'; });
  const std::string stem = lexical::lowered(name.substr(0, name.find_first_of(std::string_view("[]. \0", 5))));
  using Names = std::span<const std::string_view>;
  for (const Names names : {Names(usual_parameters), Names(document_ids), Names(rival_parameters)}) {
    for (const std::string_view known : names) {
      if (known.size() == stem.size() && lexical::lowered(known) == stem) return known;
    }
  }
  return {};
}

class FormReader {
 public:
  /// `plain` unless it takes ";" as a separator to find this pair.
  void add(std::string_view pair, bool plain) {
    const std::size_t equals = pair.find('=');
    if (equals == std::string_view::npos) return;
    const std::string_view spelt = pair.substr(0, equals);
    const auto name = form_decoded(spelt);
    // Lenient decoders could make anything of a broken name.
    if (!name && !lexical::is_word(spelt, "%[]_.+")) return;
    const std::string_view parameter = name ? parameter_behind(*name) : "query";
    if (parameter.empty()) return;
    const auto value = form_decoded(pair.substr(equals + 1));
    if (plain && name == parameter && value && values_.try_emplace(parameter, *value).second) return;
    form_.ambiguous = true;
    if (parameter == "query" ? !value || resembles_document(*value) : names_document(parameter, value)) {
      form_.hides_request = true;
    }
  }

  Form finish() {
    for (const auto& [name, value] : values_) {
      form_.json.append(form_.json.empty() ? "{\"" : ",\"").append(name).append("\":\"");
      append_escaped(form_.json, value);
      form_.json += '"';
    }
    form_.json += values_.empty() ? "{}" : "}";
    return std::move(form_);
  }

 private:
  static bool names_document(std::string_view parameter, const std::optional<std::string>& value) {
    if (parameter == "id" || parameter == "variables") return false;
    return std::ranges::count(rival_parameters, parameter) == 0 || !value || resembles_document(*value);
  }

  std::map<std::string_view, std::string> values_;
  Form form_;
};

std::string_view take_part(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), part.size() + 1));
  return part;
}

}  // namespace

Form read_form(std::string_view text) {
  constexpr std::size_t max_pairs = 10'000;
  FormReader reader;
  for (std::size_t pairs = 0; !text.empty();) {
    std::string_view pair = take_part(text, '&');
    const bool plain = !pair.contains(';');
    if (!plain) reader.add(pair, false);
    do {
      const std::string_view part = take_part(pair, ';');
      if (part.contains('=') && ++pairs > max_pairs) return {.json = "{}", .ambiguous = true, .hides_request = true};
      reader.add(part, plain);
    } while (!pair.empty());
  }
  return reader.finish();
}

bool resembles_document(std::string_view value) { return value.contains('{') && may_begin_document(value, true); }

}  // namespace hallpass::actions::graphql
