#include "tests/proxy/wire/samples.hpp"

namespace hallpass::test {
namespace {

std::string big_endian(std::size_t width, std::size_t value) {
  std::string bytes;
  while (width-- > 0) bytes += static_cast<char>(value >> (8 * width));
  return bytes;
}

}  // namespace

Pieces in_pieces_of(std::size_t size, std::string_view input) {
  Pieces pieces;
  for (std::size_t at = 0; at < input.size(); at += size) pieces.push_back(input.substr(at, size));
  return pieces;
}

std::expected<std::size_t, Reason> head_length_in(const Pieces& pieces, std::size_t limit) {
  std::string input;
  for (const std::string_view piece : pieces) {
    const std::size_t scanned = input.size();
    const auto length = wire::head_length(input.append(piece), scanned, limit);
    if (!length || *length > 0) return length;
  }
  return 0;
}

Copied copy_chunked(const Pieces& pieces, bool write_chunks) {
  wire::BodyCopier copier({wire::Framing::Kind::chunked, 0}, write_chunks);
  Copied copied;
  for (const std::string_view piece : pieces) {
    const auto used = copier.copy(piece, copied.output);
    if (!used) return {copied.output, 0, copier.done(), true};
    copied.used += *used;
  }
  copied.done = copier.done();
  return copied;
}

std::string with_length(std::size_t width, std::string_view bytes) {
  return big_endian(width, bytes.size()).append(bytes);
}

std::string extension(std::size_t type, std::string_view data) { return big_endian(2, type) + with_length(2, data); }

std::string server_name_extension(const std::vector<std::string>& names) {
  std::string list;
  for (const std::string& name : names) list.append(1, '\0').append(with_length(2, name));
  return extension(0, with_length(2, list));
}

std::string client_hello(std::optional<std::string_view> extensions) {
  std::string body = "\x03\x03" + std::string(32, 'r') + with_length(1, "session") + with_length(2, "\x13\x01") +
                     with_length(1, std::string(1, '\0'));
  if (extensions) body += with_length(2, *extensions);
  return "\x01" + with_length(3, body);
}

std::string in_records(std::string_view message, std::size_t record_size) {
  std::string records;
  for (const auto piece : in_pieces_of(record_size, message)) records += "\x16\x03\x01" + with_length(2, piece);
  return records;
}

Trickled sniff_trickling(std::string_view input) {
  Trickled trickled{wire::sniff_opening({})};
  while (trickled.sniffed.needs > trickled.read && trickled.sniffed.needs <= input.size()) {
    trickled.read = trickled.sniffed.needs;
    trickled.sniffed = wire::sniff_opening(input.substr(0, trickled.read));
    ++trickled.calls;
  }
  return trickled;
}

std::string outcome(const wire::Sniffed& sniffed) {
  if (sniffed.needs > 0) return "undecided";
  if (!sniffed.opening.tls) return "not tls";
  if (sniffed.opening.unreadable) return "unreadable";
  return sniffed.opening.server_name ? sniffed.opening.server_name->text() : "nameless";
}

}  // namespace hallpass::test
