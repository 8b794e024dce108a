#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proxy/wire/client_hello.hpp"
#include "proxy/wire/http_body.hpp"

// Builders of input, and drivers that feed it in pieces as a connection would.
namespace hallpass::test {

using Pieces = std::vector<std::string_view>;

Pieces in_pieces_of(std::size_t size, std::string_view input);

/// `head_length` over input that grows piece by piece. 0 if it never decides.
std::expected<std::size_t, Reason> head_length_in(const Pieces& pieces, std::size_t limit = wire::max_head_size);

struct Copied {
  std::string output;
  std::size_t used = 0;
  bool done = false;
  bool failed = false;

  bool operator==(const Copied&) const = default;
};

Copied copy_chunked(const Pieces& pieces, bool write_chunks);

/// A TLS vector: `width` bytes of length, then the bytes.
std::string with_length(std::size_t width, std::string_view bytes);
std::string extension(std::size_t type, std::string_view data);
std::string server_name_extension(const std::vector<std::string>& names);
/// A ClientHello message, without records.
std::string client_hello(std::optional<std::string_view> extensions);
std::string in_records(std::string_view message, std::size_t record_size = 16384);

struct Trickled {
  wire::Sniffed sniffed;
  std::size_t read = 0;
  std::size_t calls = 0;
};

/// Sniffs input that comes one byte at a time, asking again only when `needs` is met.
Trickled sniff_trickling(std::string_view input);

/// "undecided", "not tls", "nameless" or the server name.
std::string outcome(const wire::Sniffed& sniffed);

}  // namespace hallpass::test
