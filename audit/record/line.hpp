#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/units.hpp"

// The start that every line of the log has in common, written and read without a JSON library.
namespace hallpass::audit {

struct Head {
  std::uint64_t seq;
  std::string_view time;  ///< Of fixed width, so the order of the texts is the order of the times.
  std::string_view type;
  std::string_view rest;  ///< From the comma after the type.
};

/// Needs no more than the first `head_size` bytes of a line.
std::optional<Head> parse_head(std::string_view line);
inline constexpr std::size_t head_size = 128;
/// That of the first line; `never` if there is none.
Instant time_of(std::string_view lines);

/// Gives records their `v`, `seq` and `time`.
class Numbering {
 public:
  Numbering(std::uint64_t next, Instant last);

  /// Appends the lines for the text of a batch. The time never goes back, whatever `now` is.
  void append(std::string& out, std::string_view records, Instant now);
  std::uint64_t next() const { return next_; }

 private:
  void set_time(Instant time);

  std::uint64_t next_;
  Instant time_;
  std::string time_field_;
};

}  // namespace hallpass::audit
