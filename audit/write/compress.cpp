#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include "audit/write/retention.hpp"
#include "base/files/file.hpp"
#include "base/system.hpp"

namespace hallpass::audit {
namespace {

constexpr int compression_level = 3;  // The higher levels cost the proxy's CPU much, and gain little on records.
constexpr int gzip_window = 15 + 16;
constexpr std::size_t chunk_size = std::size_t{256} << 10;

Result<void> deflate_into(Replacement& target, z_stream& stream, std::span<char> input, std::span<char> output) {
  stream.next_in = reinterpret_cast<Bytef*>(input.data());
  stream.avail_in = static_cast<uInt>(input.size());
  do {
    stream.next_out = reinterpret_cast<Bytef*>(output.data());
    stream.avail_out = static_cast<uInt>(output.size());
    if (deflate(&stream, input.empty() ? Z_FINISH : Z_NO_FLUSH) == Z_STREAM_ERROR)
      return std::unexpected("zlib failed");
    if (auto put = target.append({output.data(), output.size() - stream.avail_out}); !put) return put;
  } while (stream.avail_out == 0);
  return {};
}

}  // namespace

Result<void> compress(const Segment& segment, const std::stop_token& stop) {
  const auto source = File::open(segment.path, O_RDONLY);
  if (!source) return std::unexpected(source.error());
  auto target = Replacement::begin(segment.path.native() + ".gz");
  if (!target) return std::unexpected(target.error());
  z_stream stream{};
  if (deflateInit2(&stream, compression_level, Z_DEFLATED, gzip_window, 8, Z_DEFAULT_STRATEGY) != Z_OK) {
    return std::unexpected("zlib has no memory");
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> release(&stream, deflateEnd);
  std::vector<char> input(chunk_size);
  std::vector<char> output(chunk_size);
  for (std::uint64_t offset = 0;;) {
    if (stop.stop_requested()) return {};
    const auto got = source->read_at(offset, input);
    if (!got) return std::unexpected(got.error());
    if (auto done = deflate_into(*target, stream, std::span(input).first(*got), output); !done) return done;
    if (*got == 0) break;
    offset += *got;
  }
  if (auto committed = target->commit(); !committed) return committed;
  if (::unlink(segment.path.c_str()) != 0) return system_fault("remove", segment.path);
  return {};
}

}  // namespace hallpass::audit
