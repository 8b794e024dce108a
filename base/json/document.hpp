#pragma once

#include <cstdint>
#include <expected>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

// JSON from a sender who may want another reader to see something else in it than we do.
namespace hallpass::strict {

enum class Type : std::uint8_t { null, boolean, number, string, array, object };

/// A part of a Document, which it must not outlive.
class Value {
 public:
  Type type() const;
  /// Its text in the document, with the quotes of a string.
  std::string_view raw() const;
  /// A string's content, unescaped. Nothing for any other type.
  std::optional<std::string> string() const;
  /// An array's items, or an object's values. Empty for any other type.
  std::span<const Value> items() const;
  /// The unescaped key of a value that is one of an object's `items`.
  std::string_view key() const;
  /// An object's member; null if it has none, or is no object. Go's origins match keys in any letter case, so a key
  /// that differs from `name` only in that makes the document `ambiguous`.
  const Value* find(std::string_view name) const;
};

class Document {
 public:
  /// Takes only RFC 8259 in UTF-8 without repeated keys, within bounds on depth and on the number of values. The error
  /// is a literal sentence that names the cause. `text` must outlive the document.
  static std::expected<Document, std::string_view> parse(std::string_view text);

  Document(Document&&) noexcept;
  Document& operator=(Document&&) noexcept;
  ~Document();

  const Value& root() const;
  /// Whether a `find` so far could have had another result at an origin. Ask after the last.
  bool ambiguous() const;
};

}  // namespace hallpass::strict
