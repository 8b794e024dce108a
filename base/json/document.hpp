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

inline constexpr std::size_t max_depth = 256;
inline constexpr std::size_t max_values = std::size_t{1} << 20;

struct Level;
struct Tree;

/// A part of a Document, which it must not outlive.
class Value {
 public:
  Type type() const;
  /// Its text in the document, with the quotes of a string.
  std::string_view raw() const;
  /// A string's content, unescaped. Nothing for any other type. The escape of a lone surrogate gives that code's three
  /// bytes, which are not UTF-8 and so equal no other string.
  std::optional<std::string> string() const;
  /// An array's items, or an object's values. Empty for any other type.
  std::span<const Value> items() const;
  /// The unescaped key of a value that is one of an object's `items`.
  std::string_view key() const;
  /// An object's member; null if it has none, or is no object. Go's origins match keys in any letter case, so a key
  /// that differs from `name` only in that, or in what follows a NUL, makes the document `ambiguous`.
  const Value* find(std::string_view name) const;

 private:
  friend class TreeBuilder;

  // Offsets rather than pointers, because a large document has millions of values.
  const Level* level_ = nullptr;
  std::uint32_t start_ = 0;
  std::uint32_t size_ = 0;
  std::uint32_t key_start_ = 0;  ///< In the text, or past its end among the keys that had escapes.
  std::uint32_t key_size_ = 0;
  std::uint32_t first_item_ = 0;  ///< Among the values that lie one deeper.
  std::uint32_t item_count_ = 0;
};

class Document {
 public:
  /// Takes only RFC 8259 in UTF-8 without repeated keys, within bounds on depth and on the number of values. The error
  /// is a literal sentence that names the cause. `text` must outlive the document.
  /// A document keeps 32 bytes for each value, so 32 MiB at most, and its escaped keys. The call itself needs a copy of
  /// the text and up to 48 MiB besides, of which a thread keeps what 1 MiB of text needs.
  static std::expected<Document, std::string_view> parse(std::string_view text);

  Document(Document&&) noexcept;
  Document& operator=(Document&&) noexcept;
  ~Document();

  const Value& root() const;
  /// Whether a `find` so far could have had another result at an origin. Ask after the last.
  bool ambiguous() const;

 private:
  explicit Document(std::unique_ptr<Tree> tree);

  std::unique_ptr<Tree> tree_;
};

}  // namespace hallpass::strict
