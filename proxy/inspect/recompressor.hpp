#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "proxy/wire/content_filter.hpp"

namespace hallpass::inspect {

/// Passes a compressed reply through a filter: it unpacks each piece, filters it and packs it again at once.
/// A stream that is damaged, is cut short, or swells as only a bomb does is `upstream_invalid`.
class Recompressor final : public wire::ContentFilter {
 public:
  enum class Format : std::uint8_t { gzip, deflate };

  Recompressor(Format format, wire::ContentFilter& inner);
  ~Recompressor() override;

  wire::Passage pass(std::string_view piece, std::string& out) override;
  wire::Passage finish(std::string& out, std::string& trailers) override;
  bool satisfied() const override { return false; }

 private:
  struct Zlib;
  wire::Passage pack(std::string_view text, int flush, std::string& out);

  wire::ContentFilter& inner_;
  std::unique_ptr<Zlib> zlib_;
  std::uint64_t packed_size_ = 0;
  std::uint64_t unpacked_size_ = 0;
  bool at_end_ = false;
};

}  // namespace hallpass::inspect
