#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proxy/wire/http_head.hpp"

namespace hallpass::wire {

/// Reads one body in pieces of any size, and writes it out again with framing of our own, so that the next reader
/// cannot find another end to it than we did. Chunk extensions are dropped; harmless trailers are kept.
class BodyCopier {
 public:
  BodyCopier() = default;
  /// With `write_chunks` the output is chunked; otherwise it is the bare content.
  BodyCopier(Framing framing, bool write_chunks);

  /// Appends what `input` yields to `out`. Returns how much was consumed, which is all of it unless the body ended;
  /// nothing if the framing is malformed.
  std::optional<std::size_t> copy(std::string_view input, std::string& out);

  /// The sender has closed. True if that is the proper end of the body, which is then finished in `out`.
  bool finish_at_close(std::string& out);

  bool done() const;

  /// How many of the next bytes pass unchanged, so that the caller may move them itself and report them to `skip`.
  std::uint64_t verbatim() const;
  void skip(std::uint64_t bytes);
};

}  // namespace hallpass::wire
