#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "proxy/wire/http_head.hpp"

namespace hallpass::inspect {

enum class Coding : std::uint8_t { identity, gzip, deflate, zstd, unknown };

/// What Content-Encoding says. Several codings are `unknown`.
Coding coding_of(const wire::Head& head);

/// Unpacks content in steps of bounded size.
class Decoder {
 public:
  /// `coding` is neither `identity` nor `unknown`.
  static std::unique_ptr<Decoder> create(Coding coding);

  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  /// Takes from `input`, and gives what it has written to `room`. It stops at the end of each member or frame, and has
  /// more to give only if `input` is left or `room` is full. Nothing if the stream is damaged.
  virtual std::optional<std::string_view> step(std::string_view& input, std::span<char> room) = 0;
  /// A member or frame has just ended.
  virtual bool at_end() const = 0;
  virtual std::size_t held() const = 0;
};

}  // namespace hallpass::inspect
