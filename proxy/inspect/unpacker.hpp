#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

struct z_stream_s;

namespace hallpass::inspect {

enum class Packing : std::uint8_t {
  gzip,
  zlib,
  bare,  ///< Deflate without a wrapper.
};

/// Unpacks a stream, and stops at the end of each of its members, or of each block too.
class Unpacker {
 public:
  enum class Stops : std::uint8_t { at_blocks, at_members };

  explicit Unpacker(Packing packing, Stops stops = Stops::at_blocks);
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;
  ~Unpacker();

  /// Takes from `input`, and gives what it has written to `room`. Nothing if the stream is damaged.
  std::optional<std::string_view> step(std::string_view& input, std::span<char> room);

  // Where the last step has left it.
  std::uint64_t taken() const { return taken_; }
  std::uint64_t given() const { return given_; }
  bool at_end() const { return at_end_; }
  /// A block or a header has just ended. The next step may get on without more input.
  bool after_block() const;
  /// If a block starts here, how many of its bits the last byte taken has.
  std::optional<int> before_block() const;
  /// The wrapper's checksum and size of the current member so far.
  std::uint32_t checksum() const;
  std::uint32_t member_size() const;

 private:
  std::unique_ptr<z_stream_s> stream_;
  std::uint64_t taken_ = 0;
  std::uint64_t given_ = 0;
  Stops stops_;
  bool at_end_ = false;
};

}  // namespace hallpass::inspect
