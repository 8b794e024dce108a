#include "proxy/inspect/recompressor.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <array>

namespace hallpass::inspect {
namespace {

constexpr std::size_t block_size = std::size_t{16} * 1024;
// A reply may swell to this much, plus this many times its size. That bounds the work for one read.
constexpr std::uint64_t free_size = std::uint64_t{4} << 20;
constexpr std::uint64_t max_ratio = 200;
constexpr std::unexpected unsound(Reason::upstream_invalid);

void point(z_stream& stream, std::string_view input) {
  stream.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream.avail_in = static_cast<uInt>(input.size());
}

void aim(z_stream& stream, std::array<char, block_size>& block) {
  stream.next_out = reinterpret_cast<Bytef*>(block.data());
  stream.avail_out = block_size;
}

}  // namespace

struct Recompressor::Zlib {
  z_stream unpacker{};
  z_stream packer{};
  bool may_be_bare = false;
};

Recompressor::Recompressor(Format format, wire::ContentFilter& inner) : inner_(inner), zlib_(std::make_unique<Zlib>()) {
  // If either fails, so does every later call on it.
  const int window = format == Format::gzip ? MAX_WBITS + 16 : MAX_WBITS;
  zlib_->may_be_bare = format == Format::deflate;
  inflateInit2(&zlib_->unpacker, window);
  deflateInit2(&zlib_->packer, Z_BEST_SPEED, Z_DEFLATED, window, 8, Z_DEFAULT_STRATEGY);
}

Recompressor::~Recompressor() {
  inflateEnd(&zlib_->unpacker);
  deflateEnd(&zlib_->packer);
}

wire::Passage Recompressor::pass(std::string_view piece, std::string& out) {
  z_stream& unpacker = zlib_->unpacker;
  // RFC 9110 section 8.4.1.2: some origins leave out zlib's wrapper, whose first byte names the method.
  if (zlib_->may_be_bare && packed_size_ == 0 && !piece.empty() && (piece.front() & 0x0f) != Z_DEFLATED) {
    inflateReset2(&unpacker, -MAX_WBITS);
  }
  point(unpacker, piece);
  packed_size_ += piece.size();
  std::array<char, block_size> block;
  std::string sifted;
  do {
    if (at_end_) inflateReset(&unpacker);  // RFC 1952 section 2.2: members may follow one another.
    aim(unpacker, block);
    const int result = inflate(&unpacker, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) return unsound;
    at_end_ = result == Z_STREAM_END;
    const std::size_t size = block_size - unpacker.avail_out;
    unpacked_size_ += size;
    sifted.clear();
    if (unpacked_size_ > free_size + (max_ratio * packed_size_)) return unsound;
    wire::Passage passage = inner_.pass({block.data(), size}, sifted);
    if (passage) passage = pack(sifted, Z_NO_FLUSH, out);
    if (!passage) return passage;
  } while (unpacker.avail_in > 0 || (unpacker.avail_out == 0 && !at_end_));
  return pack({}, Z_SYNC_FLUSH, out);
}

wire::Passage Recompressor::finish(std::string& out, std::string& trailers) {
  std::string rest;
  const wire::Passage passage = inner_.finish(rest, trailers);
  if (!passage || packed_size_ == 0) return passage;
  return at_end_ ? pack(rest, Z_FINISH, out) : unsound;
}

wire::Passage Recompressor::pack(std::string_view text, int flush, std::string& out) {
  z_stream& packer = zlib_->packer;
  point(packer, text);
  std::array<char, block_size> block;
  do {
    aim(packer, block);
    if (deflate(&packer, flush) == Z_STREAM_ERROR) return unsound;
    out.append(block.data(), block_size - packer.avail_out);
  } while (packer.avail_out == 0);
  return {};
}

}  // namespace hallpass::inspect
