#include "proxy/inspect/unpacker.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

namespace hallpass::inspect {

Unpacker::Unpacker(Packing packing, Stops stops) : stream_(std::make_unique<z_stream>()), stops_(stops) {
  const int wrapped = packing == Packing::gzip ? MAX_WBITS + 16 : MAX_WBITS;
  // If this fails, so does every later call.
  inflateInit2(stream_.get(), packing == Packing::bare ? -MAX_WBITS : wrapped);
}

Unpacker::~Unpacker() { inflateEnd(stream_.get()); }

std::optional<std::string_view> Unpacker::step(std::string_view& input, std::span<char> room) {
  if (at_end_) {
    // RFC 1952 section 2.2: members may follow one another. gzip(1) also passes over the zeros that fill a tape block.
    const std::size_t padding = std::min(input.size(), input.find_first_not_of('\0'));
    input.remove_prefix(padding);
    taken_ += padding;
    if (padding > 0 || input.empty()) return std::string_view();
    inflateReset(stream_.get());
  }
  stream_->next_in = reinterpret_cast<const Bytef*>(input.data());
  stream_->avail_in = static_cast<uInt>(input.size());
  stream_->next_out = reinterpret_cast<Bytef*>(room.data());
  stream_->avail_out = static_cast<uInt>(room.size());
  const int result = inflate(stream_.get(), stops_ == Stops::at_blocks ? Z_BLOCK : Z_NO_FLUSH);
  if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) return std::nullopt;
  at_end_ = result == Z_STREAM_END;
  const std::size_t used = input.size() - stream_->avail_in;
  const std::string_view text(room.data(), room.size() - stream_->avail_out);
  input.remove_prefix(used);
  taken_ += used;
  given_ += text.size();
  return text;
}

bool Unpacker::after_block() const { return !at_end_ && (stream_->data_type & 128) != 0; }

std::optional<int> Unpacker::before_block() const {
  const bool was_last = (stream_->data_type & 64) != 0;
  return after_block() && !was_last ? std::optional(stream_->data_type & 7) : std::nullopt;
}

std::uint32_t Unpacker::checksum() const { return static_cast<std::uint32_t>(stream_->adler); }
std::uint32_t Unpacker::member_size() const { return static_cast<std::uint32_t>(stream_->total_out); }

}  // namespace hallpass::inspect
