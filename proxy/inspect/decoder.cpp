#include "proxy/inspect/decoder.hpp"

#include <zstd.h>

#include "proxy/inspect/unpacker.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass::inspect {
namespace {

class ZlibDecoder final : public Decoder {
 public:
  explicit ZlibDecoder(Packing packing) : unpacker_(packing, Unpacker::Stops::at_members) {}

  std::optional<std::string_view> step(std::string_view& input, std::span<char> room) override {
    return unpacker_.step(input, room);
  }
  bool at_end() const override { return unpacker_.at_end(); }
  std::size_t held() const override { return std::size_t{40} * 1024; }

 private:
  Unpacker unpacker_;
};

class ZstdDecoder final : public Decoder {
 public:
  ZstdDecoder() {
    constexpr int window_bits = 23;  // RFC 9659 section 3
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, window_bits);
  }

  std::optional<std::string_view> step(std::string_view& input, std::span<char> room) override {
    if (at_end_ && input.empty()) return std::string_view();
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{room.data(), room.size(), 0};
    const std::size_t wanted = ZSTD_decompressStream(context_.get(), &to, &from);
    if (ZSTD_isError(wanted) != 0) return std::nullopt;
    at_end_ = wanted == 0;
    input.remove_prefix(from.pos);
    return std::string_view(room.data(), to.pos);
  }
  bool at_end() const override { return at_end_; }
  std::size_t held() const override { return ZSTD_sizeof_DCtx(context_.get()); }

 private:
  std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool at_end_ = false;
};

}  // namespace

Coding coding_of(const wire::Head& head) {
  Coding coding = Coding::identity;
  for (const wire::Field& field : head.fields) {
    if (!wire::equals_any_case(field.name, "content-encoding")) continue;
    const auto is = [&](std::string_view name) { return wire::equals_any_case(field.value, name); };
    if (is("identity") || is("")) continue;
    if (coding != Coding::identity) return Coding::unknown;
    if (is("gzip") || is("x-gzip")) {
      coding = Coding::gzip;
    } else if (is("deflate")) {
      coding = Coding::deflate;
    } else if (is("zstd")) {
      coding = Coding::zstd;
    } else {
      return Coding::unknown;
    }
  }
  return coding;
}

std::unique_ptr<Decoder> Decoder::create(Coding coding) {
  if (coding == Coding::zstd) return std::make_unique<ZstdDecoder>();
  return std::make_unique<ZlibDecoder>(coding == Coding::gzip ? Packing::gzip : Packing::zlib);
}

}  // namespace hallpass::inspect
