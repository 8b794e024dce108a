#pragma once

#include <cstdint>
#include <expected>
#include <string>
#include <string_view>

#include "proxy/wire/content_filter.hpp"
#include "proxy/wire/http_head.hpp"

namespace hallpass::wire {

/// Reads one body in pieces of any size, and writes it out again with framing of our own, so that the next reader
/// cannot find another end to it than we did. Chunk extensions are dropped; harmless trailers are kept.
class BodyCopier {
 public:
  BodyCopier() = default;
  /// With `write_chunks` the output is chunked; otherwise it is the bare content.
  BodyCopier(Framing framing, bool write_chunks, ContentFilter* filter = nullptr);

  /// Appends what `input` yields to `out`. Returns how much was consumed, which is all of it unless the body ended.
  /// It fails with its filter's reason, or with `bad_request` if the framing is malformed.
  std::expected<std::size_t, Reason> copy(std::string_view input, std::string& out);

  /// The sender has closed. If that is the proper end of the body, it is finished in `out`. If not, it fails with
  /// `upstream_reset`, since only a reply can end so.
  Passage finish_at_close(std::string& out);

  bool done() const;

  /// Until `frame`, it writes the bare content, so that this can be read in one piece. Call it before the first `copy`.
  void gather() { gathering_ = write_chunks_; }
  /// Puts the framing around what it has gathered in `out` from `from` on.
  void frame(std::string& out, std::size_t from);

  /// How many of the next bytes pass unchanged, so that the caller may move them itself and report them to `skip`.
  std::uint64_t verbatim() const;
  void skip(std::uint64_t bytes);

 private:
  enum class State : std::uint8_t { counted, until_close, size_line, chunk, chunk_end, trailer, done, failed };

  std::size_t copy_content(std::string_view input, std::string& out);
  std::size_t read_line(std::string_view input, std::string& out);
  State after_size_line(std::string_view line, std::string& out);
  State after_trailer(std::string_view line, std::string& out);
  bool keep_harmless_trailers();
  std::size_t line_limit() const;
  void write_content(std::string_view content, std::string& out) const;
  State finish(std::string& out);
  State stop_for(Reason reason);
  /// Whether a chunk goes out with the size that it came with.
  bool keeps_chunks() const { return writes_chunks_now() && filter_ == nullptr; }
  bool writes_chunks_now() const { return write_chunks_ && !gathering_; }

  State state_ = State::done;
  Reason failure_ = Reason::bad_request;
  bool write_chunks_ = false;
  bool gathering_ = false;
  bool lenient_ = false;
  ContentFilter* filter_ = nullptr;
  std::uint64_t remaining_ = 0;       ///< Of the body, or of the chunk.
  std::uint64_t extension_debt_ = 0;  ///< Bytes of chunk extensions that content has not outweighed yet.
  std::string line_;                  ///< The start of a line whose end has not come.
  std::string trailers_;              ///< As they came, until the last one has.
};

}  // namespace hallpass::wire
