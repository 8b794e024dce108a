#pragma once

#include <string>
#include <string_view>

// Patterns for the names of actions and the values of their arguments.
namespace hallpass {

/// An allow rule holds only for `yes`, and a deny or ask rule for all but `no`. The letters are recorded.
enum class Truth : char { no = 'n', unsure = '?', yes = 'y' };

/// A name or a value, and what an origin that takes it for a path or a URL could make of it.
struct Spelling {
  explicit Spelling(std::string written);

  std::string text;
  std::string folded;   ///< Decoded, trimmed, in lower case, and without empty or "." segments.
  bool climbs = false;  ///< It has a ".." segment or a NUL, and so could stand for anything.
};

class Glob {
 public:
  /// Stands for any characters, so that `*` can stand for itself.
  static constexpr char wildcard = '\0';
  /// In no pattern, as it is in no UTF-8.
  static constexpr char foreign = '\xff';

  explicit Glob(std::string pattern);

  const std::string& pattern() const { return pattern_; }
  bool is_literal() const { return !pattern_.contains(wildcard); }
  bool matches_all() const { return pattern_.size() == 1 && pattern_.front() == wildcard; }

  /// In time linear in the subject.
  Truth test(const Spelling& subject) const;
  /// A subject that only a pattern which matches all that this one does can be sure of.
  Spelling sample() const;

 private:
  std::string pattern_;
  std::string folded_;
};

}  // namespace hallpass
