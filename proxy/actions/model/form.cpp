#include "proxy/actions/model/form.hpp"

#include <cstring>
#include <optional>

#include "base/text/lexical.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass::actions::model {
namespace {

bool take_any_case(std::string_view& text, std::string_view prefix) {
  const bool is_there = wire::starts_with_any_case(text, prefix);
  if (is_there) text.remove_prefix(prefix.size());
  return is_there;
}

/// Takes all up to `end`, and that too. glibc's search takes linear time on any input.
std::optional<std::string_view> take_through(std::string_view& text, std::string_view end) {
  const auto* found = static_cast<const char*>(::memmem(text.data(), text.size(), end.data(), end.size()));
  if (found == nullptr) return std::nullopt;
  const std::string_view before = text.substr(0, static_cast<std::size_t>(found - text.data()));
  text.remove_prefix(before.size() + end.size());
  return before;
}

std::optional<std::string> delimiter_of(std::string_view type) {
  if (!take_any_case(type, "multipart/form-data;")) return std::nullopt;
  type = wire::trim_blanks(type);
  if (!take_any_case(type, "boundary=")) return std::nullopt;
  if (type.size() > 2 && type.starts_with('"') && type.ends_with('"')) type = type.substr(1, type.size() - 2);
  if (!lexical::is_word(type, "-_.+=")) return std::nullopt;
  return "--" + std::string(type);
}

struct FormPart {
  std::string name;
  bool is_file = false;
};

/// Takes a part's head off its front.
std::optional<FormPart> take_part_head(std::string_view& text) {
  std::optional<FormPart> part;
  for (auto line = take_through(text, wire::crlf); line; line = take_through(text, wire::crlf)) {
    if (line->empty()) return part;
    if (!wire::is_field_value(*line)) break;
    if (take_any_case(*line, "Content-Length:")) continue;
    if (take_any_case(*line, "Content-Type:")) {
      const std::string type = lexical::lowered(*line);
      if (type.contains("multipart") || (type.contains("charset") && !type.ends_with("; charset=utf-8"))) break;
      continue;
    }
    if (part || !take_any_case(*line, "Content-Disposition: form-data; name=\"")) break;
    const auto name = take_through(*line, "\"");
    if (!name || !lexical::is_word(*name, "-_[]") || *name == "_charset_") break;
    part = FormPart{lexical::lowered(*name), take_any_case(*line, "; filename=")};
    if (part->is_file && lexical::is_word(*line, "-_.+~")) continue;
    if (part->is_file && !take_any_case(*line, "\"")) break;
    const auto file = part->is_file ? take_through(*line, "\"") : "";
    if (!file || !line->empty() || file->contains('\\') || lexical::lowered(*file).contains("name=")) break;
  }
  return std::nullopt;
}

}  // namespace

Estimate read_form(std::string_view content_type, std::string_view content, ActionList& actions) {
  constexpr std::string_view fault = "Its form is not written as clients write one.";
  const auto delimiter = delimiter_of(content_type);
  const auto preamble = delimiter ? take_through(content, *delimiter) : std::nullopt;
  std::size_t text_size = 0;
  while (preamble == "" && take_any_case(content, wire::crlf)) {
    std::string_view value = take_through(content, *delimiter).value_or("");
    const std::optional<FormPart> part = take_part_head(value);
    if (!part || !value.ends_with(wire::crlf)) {
      actions.fail(fault);
      break;
    }
    value.remove_suffix(wire::crlf.size());
    if (part->name.starts_with("model")) actions.use(value);
    if (part->name.contains("url") && !value.empty() && !value.starts_with("data:")) actions.tool("url");
    if (!part->is_file) text_size += value.size();
  }
  if (preamble != "" || (content != "--" && content != "--\r\n")) actions.fail(fault);
  return {.input = tokens_in(text_size)};
}

}  // namespace hallpass::actions::model
