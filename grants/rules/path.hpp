#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hallpass {

/// ASCII letters in capitals.
std::string in_capitals(std::string_view text);

/// As if decoded again and again until nothing changes, with the Unicode doubles of ASCII taken for it.
std::string fully_decoded(std::string_view text);

/// All the ways in which an origin could read a path. Origins decode, split and trim in every order and any number of
/// times, so the readings are not listed. Each segment is decoded as far as it goes, and what any origin could make of
/// it is noted.
class PathReading {
 public:
  /// What stands between two slashes as it was sent. Allow rules match these, so that what they name holds for an
  /// origin that decodes nothing too.
  struct Segment {
    std::string text;  ///< With the digits of its escapes in capitals (RFC 3986 section 6.2.2.1).
    bool single;       ///< No origin splits it or drops it.
    bool may_end;      ///< An origin may take the path to end inside it.
  };

  /// What stands between two separators of any spelling. Deny rules match these.
  struct Piece {
    std::string name;  ///< Decoded, trimmed, in lower case and without parameters. May be empty.
    bool continues;    ///< To an origin that does not see the separator before it, it is part of the last piece.
    bool optional;     ///< An origin may drop it.
    bool may_end;      ///< An origin may take the path to end with it.
  };

  explicit PathReading(std::string_view path);

  /// Whether it could lead anywhere: it has a ".." in some spelling, a NUL, overlong UTF-8 or over 256 pieces, or does
  /// not start with a slash. The lists are then incomplete.
  bool unsafe() const { return unsafe_; }
  /// Both without the "." segments.
  const std::vector<Segment>& segments() const { return segments_; }
  const std::vector<Piece>& pieces() const { return pieces_; }

 private:
  void add_segment(std::string_view text);
  void mark_authority();

  std::vector<Segment> segments_;
  std::vector<Piece> pieces_;
  bool unsafe_ = false;
};

}  // namespace hallpass
