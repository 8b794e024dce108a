#include <boost/json.hpp>

#include "base/json/document.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace hallpass::fuzz {
namespace {

void require_same_json(const strict::Value& ours, const boost::json::value& theirs) {  // NOLINT(misc-no-recursion)
  using strict::Type;
  const Type type = ours.type();
  require((type == Type::null) == theirs.is_null() && (type == Type::boolean) == theirs.is_bool() &&
              (type == Type::number) == theirs.is_number() && (type == Type::array) == theirs.is_array() &&
              (type == Type::object) == theirs.is_object(),
          "a value has the same type");
  const auto items = ours.items();
  if (type == Type::string) {
    require(ours.string() == std::string_view(theirs.get_string()), "a string has the same content");
  } else if (type == Type::array) {
    require(items.size() == theirs.get_array().size(), "an array has as many items");
    for (std::size_t at = 0; at < items.size(); ++at) require_same_json(items[at], theirs.get_array()[at]);
  } else if (type == Type::object) {
    require(items.size() == theirs.get_object().size(), "no key is repeated");
    for (const strict::Value& item : items) {
      const boost::json::value* other = theirs.get_object().if_contains(item.key());
      require(other != nullptr && ours.find(item.key()) == &item, "a member is found by its key");
      require_same_json(item, *other);
    }
  }
  const auto alone = strict::Document::parse(ours.raw());
  require(alone && alone->root().raw() == ours.raw(), "a value's text is that value and no more");
}

void strict_json(std::string_view input) {
  const auto ours = strict::Document::parse(input);
  boost::system::error_code error;
  boost::json::parse_options options;
  options.max_depth = strict::max_depth;
  const boost::json::value theirs = boost::json::parse(input, error, {}, options);
  if (!ours) {
    require(error || ours.error().contains("twice") || ours.error().contains("nested"), "JSON is refused for a cause");
  } else if (error) {
    // Boost.JSON takes no lone surrogate, and names that fault in several ways.
    require(error == boost::json::error::exponent_overflow || input.contains("\\ud") || input.contains("\\uD"),
            "what is accepted is JSON");
  } else {
    require_same_json(ours->root(), theirs);
  }
}

}  // namespace

Targets json_targets() {
  return {{"json",
           strict_json,
           {R"({"a":[1,-2.5e3,true,null,{"b":"x\n\u00e9\\q\ud83d\ude00é"}], "\u0063" : {} ,"d":[ ]})", R"( "a" )", "0"},
           {"\\u0061", "\\ud83d", "\\\\", "\\\"", "\"a\":", "false", "1e999", "],["}}};
}

}  // namespace hallpass::fuzz
