#include "proxy/actions/model/call.hpp"

#include <algorithm>
#include <charconv>

#include "proxy/actions/model/keys.hpp"
#include "proxy/actions/model/tools.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass::actions::model {
namespace {

using strict::Type;
using strict::Value;

/// An image costs about 1,600 tokens, however many bytes it has.
constexpr std::size_t most_counted_of_a_file = 6400;
/// Beyond any model, and small enough to be multiplied.
constexpr std::uint64_t largest_count = std::uint64_t{1} << 24;
constexpr std::uint64_t largest_output = std::uint64_t{1} << 40;

bool is_unset(const Value& value) {
  return value.type() == Type::null || value.raw() == "false" || value.raw() == R"("")" ||
         (value.type() == Type::array && value.items().empty());
}

bool has_type(const Value& object, std::string_view type) {
  const Value* own = object.find("type");
  return own != nullptr && own->string() == type;
}

bool is_data_uri(const Value& text) { return wire::starts_with_any_case(text.raw(), "\"data:"); }

/// One that was uploaded to Gemini's API.
bool is_providers_file(const Value& text) {
  const std::string uri = *text.string();
  std::string_view rest = uri;
  for (const std::string_view part : {"https://generativelanguage.googleapis.com/", "v1beta/", "v1alpha/", "v1/"}) {
    if (rest.starts_with(part)) rest.remove_prefix(part.size());
  }
  return rest.starts_with("files/") && lexical::is_word(rest.substr(rest.find('/') + 1), "-");
}

/// Whether a string starts as base64 does, and so as no URL with a scheme.
bool starts_as_base64(const Value& text) {
  const std::string_view start = text.raw().substr(1, std::min<std::size_t>(text.raw().size() - 2, 24));
  return !start.contains(':') && !start.contains(' ') && !start.contains("\\u") && !start.contains("\\t") &&
         !start.contains("\\n") && !start.contains("\\r") && !start.contains("\\f") && !start.contains("\\b");
}

// NOLINTBEGIN(misc-no-recursion): a document's depth is bounded.
class CallWalk {
 public:
  explicit CallWalk(ActionList& actions) : actions_(actions) {}

  Estimate read(const Value& root) {
    read_one(root);
    if (has_stored_prompt_ && (root.find("model") == nullptr || is_unset(*root.find("model"))))
      actions_.fail("Its model is that of a stored prompt. Name it.");
    estimate_.input = tokens_in(root.raw().size() - uncounted_);
    return estimate_;
  }

 private:
  struct Output {
    std::uint64_t most = 0;
    std::uint64_t copies = 1;
    std::uint64_t prompts = 1;
    bool is_batch = false;
  };

  void read_one(const Value& call) {
    Output output;
    read_settings(call, output);
    // A call cannot make itself cheap with a list of requests that its endpoint ignores.
    if (output.is_batch && output.most == 0 && call.find("messages") == nullptr && call.find("input") == nullptr)
      return;
    const std::uint64_t copies = std::min(output.copies * output.prompts, largest_count);
    std::uint64_t& sum = output.most > 0 ? estimate_.stated_output : estimate_.assumed_output;
    sum = std::min(sum + copies * (output.most > 0 ? output.most : assumed_output), largest_output);
  }

  void read_settings(const Value& object, Output& output) {
    if (object.type() != Type::object) return read_content(object, InContent::other, false);
    for (const Value& member : object.items()) {
      const KeyMeaning key = meaning_of(member.key());
      if (!is_unset(member)) read_setting(member, key, output);
    }
  }

  void read_setting(const Value& value, const KeyMeaning& key, Output& output) {
    switch (key.in_call) {
      case InCall::content:
        if (value.key() == "documents" && value.type() == Type::array) return read_documents(value);
        return read_content(value, key.in_content == InContent::opaque ? InContent::other : key.in_content, false);
      case InCall::opaque:
        return;
      case InCall::model:
        return read_model_name(value, actions_);
      case InCall::fallbacks:
        return read_fallbacks(value, output);
      case InCall::tools:
        return read_content(value, InContent::tools, false);
      case InCall::reaches_out:
        for (const Value& one : one_or_many(value))
          actions_.tool(key.name, one.type() == Type::object ? one.raw() : "");
        return;
      case InCall::prompt:
        return read_prompt(value, output);
      case InCall::unseen:
        return actions_.fail(stored_fault);
      case InCall::most_output:
        output.most = std::max(output.most, count_in(value));
        return;
      case InCall::copies:
        output.copies = std::max(output.copies, count_in(value));
        return;
      case InCall::settings:
        return read_settings(value, output);
      case InCall::calls:
        output.is_batch = output.is_batch || !value.items().empty();
        for (const Value& call : one_or_many(value)) read_one(call);
        return;
    }
  }

  /// Cohere's, whose `data` the model is only shown.
  void read_documents(const Value& list) {
    for (const Value& document : list.items()) {
      for (const Value& member : document.items()) {
        if (member.key() != "data") read_content(member, meaning_of(member.key()).in_content, false);
      }
    }
  }

  void read_fallbacks(const Value& list, Output& output) {
    for (const Value& fallback : one_or_many(list)) {
      if (fallback.type() == Type::object) {
        read_settings(fallback, output);
      } else {
        read_model_name(fallback, actions_);
      }
    }
  }

  /// A stored prompt, or the texts of the old completions, each of which gets an answer.
  void read_prompt(const Value& prompt, Output& output) {
    if (prompt.find("id") != nullptr) {
      has_stored_prompt_ = true;
      actions_.tool("prompt", prompt.raw());
    }
    if (prompt.type() == Type::array && prompt.items().front().type() != Type::number) {
      output.prompts = std::min<std::uint64_t>(prompt.items().size(), largest_count);
    }
    const Value* variables = prompt.find("variables");
    if (variables == nullptr) return read_content(prompt, InContent::other, false);
    for (const Value& variable : variables->items()) read_content(variable, InContent::other, false);
  }

  /// Origins take 4e2 and "400" too. 0 for what sets no maximum.
  std::uint64_t count_in(const Value& value) {
    const std::string text = value.string().value_or(std::string(value.raw().substr(0, 400)));
    double number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size() || value.raw().size() > 400) {
      actions_.fail("Its maximum of tokens or its number of answers is no number.");
    }
    return number >= 1 ? static_cast<std::uint64_t>(std::min(number, static_cast<double>(largest_count))) : 0;
  }

  /// `is_block` if it stands in a list or as a `content`, where an origin goes by its type.
  void read_content(const Value& value, InContent place, bool is_block) {
    if (place == InContent::opaque) return;
    if (place == InContent::rival)
      return actions_.fail("A key in the JSON has a NUL, or a letter that passes for another.");
    if (place == InContent::tools) {
      for (const Value* part : read_tools(value, actions_)) read_content(*part, InContent::other, false);
      return;
    }
    const Type type = value.type();
    if (type == Type::string && place != InContent::other) read_source(value, place);
    if (type == Type::array) {
      for (const Value& item : value.items()) read_content(item, place, place == InContent::other);
    }
    if (type != Type::object) return;
    for (const Value& member : value.items()) {
      const InContent inner = meaning_of(member.key()).in_content;
      const Type held = member.type();
      if (inner == InContent::other && held != Type::object && held != Type::array) continue;
      if (inner != InContent::other && is_only_told(value, member, inner, is_block)) continue;
      read_content(member, inner, member.key() == "content");
    }
  }

  /// Whether the member is text, or a result of an earlier turn that is sent back.
  static bool is_only_told(const Value& object, const Value& member, InContent place, bool is_block) {
    if (place == InContent::bytes)
      return member.key() == "data" && (has_type(object, "text") || object.key() == "document");
    if (!is_block) return false;
    if (place == InContent::tools) return has_type(object, "mcp_list_tools") || has_type(object, "mcp_tool_listing");
    return member.key() == "url" &&
           (has_type(object, "web_search_result") || has_type(object, "web_fetch_result") || has_type(object, "text"));
  }

  void read_source(const Value& text, InContent place) {
    const std::size_t size = text.raw().size();
    if (is_data_uri(text) || (place == InContent::bytes && starts_as_base64(text))) {
      uncounted_ += size - std::min(size, most_counted_of_a_file);
    } else if (!is_unset(text) && !is_providers_file(text)) {
      actions_.url(text.raw());
    }
  }

  ActionList& actions_;
  Estimate estimate_;
  std::size_t uncounted_ = 0;
  bool has_stored_prompt_ = false;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

Estimate read_call(const strict::Value& root, ActionList& actions) { return CallWalk(actions).read(root); }

}  // namespace hallpass::actions::model
