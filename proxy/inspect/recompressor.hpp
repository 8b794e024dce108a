#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "proxy/inspect/sieve.hpp"

namespace hallpass::inspect {

/// Passes a compressed stream through a sieve: it unpacks each piece, sifts it and packs it again at once.
class Recompressor {
 public:
  enum class Format : std::uint8_t { gzip, deflate };

  Recompressor(Format format, Sieve& sieve);
  ~Recompressor();

  /// False if the stream is damaged, or swells as only a bomb does.
  bool pass(std::string_view piece, std::string& out);
  /// False if the stream was cut short.
  bool finish(std::string& out);

 private:
  struct Zlib;
  bool pack(std::string_view text, int flush, std::string& out);

  Sieve& sieve_;
  std::unique_ptr<Zlib> zlib_;
  std::uint64_t packed_size_ = 0;
  std::uint64_t unpacked_size_ = 0;
  bool at_end_ = false;
};

}  // namespace hallpass::inspect
