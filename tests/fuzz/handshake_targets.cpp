// The binary formats that come before a request: ClientHello, SOCKS5, the PROXY header and DNS.
#include <arpa/nameser.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <strings.h>

#include <memory>

#include "proxy/wire/client_hello.hpp"
#include "proxy/wire/dns_message.hpp"
#include "proxy/wire/proxy_protocol.hpp"
#include "proxy/wire/socks5.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace hallpass::fuzz {
namespace {

using namespace std::string_literals;

/// Keeps the first name of the server_name extension, past its three length and type fields, and ends the handshake.
int note_name(SSL* connection, int* /*alert*/, void* /*argument*/) {
  const unsigned char* data = nullptr;
  std::size_t size = 0;
  if (SSL_client_hello_get0_ext(connection, TLSEXT_TYPE_server_name, &data, &size) == 1 && size > 5) {
    static_cast<std::string*>(SSL_get_app_data(connection))->assign(data + 5, data + size);
  }
  return SSL_CLIENT_HELLO_ERROR;
}

/// Empty if it finds none.
std::string name_for_openssl(std::string_view input) {
  static SSL_CTX* const context = [] {
    SSL_CTX* made = SSL_CTX_new(TLS_server_method());
    SSL_CTX_set_client_hello_cb(made, note_name, nullptr);
    return made;
  }();
  std::string name;
  const std::unique_ptr<SSL, decltype(&SSL_free)> connection(SSL_new(context), SSL_free);
  SSL_set_app_data(connection.get(), &name);
  SSL_set_bio(connection.get(), BIO_new_mem_buf(input.data(), static_cast<int>(input.size())), BIO_new(BIO_s_null()));
  SSL_accept(connection.get());
  ERR_clear_error();
  return name;
}

void client_hello(std::string_view input) {
  const wire::Sniffed whole = wire::sniff_opening(input);
  const Opening& opening = whole.opening;
  require(whole.needs == 0 || (whole.needs > input.size() && whole.needs <= wire::max_client_hello_size),
          "it waits only for more, and within its limit");
  wire::Sniffed trickled = wire::sniff_opening({});
  while (trickled.needs > 0 && trickled.needs <= input.size()) {
    trickled = wire::sniff_opening(input.substr(0, trickled.needs));
  }
  require(trickled.opening.tls == opening.tls && trickled.opening.unreadable == opening.unreadable &&
              trickled.opening.server_name == opening.server_name,
          "the reads' sizes change nothing");
  if (!opening.tls || opening.unreadable) return;
  const std::string theirs = name_for_openssl(input);
  if (theirs.empty()) return;
  const auto address = Address::parse(theirs);
  require(opening.server_name && (address ? Host::of(*address) : Host::parse(theirs)) == *opening.server_name,
          "OpenSSL finds no name but the one that was judged");
}

/// `read` gives the size of the message, 0 for "more" or nothing for a fault, and what the message says.
template <class Read>
void require_framed(std::string_view input, const Read& read) {
  const auto whole = read(input);
  require(whole.first <= input.size(), "a message lies within the input");
  for (std::size_t size = 0; size < std::min<std::size_t>(input.size(), 600); ++size) {
    const auto front = read(input.substr(0, size));
    require(front == whole || (front.first == 0U && size < whole.first.value_or(SIZE_MAX)) ||
                (front.first == 0U && whole.first == 0U),
            "the start of the input gives the same, or asks for more");
  }
}

template <class T, class Say>
auto outcome(const wire::socks5::Parsed<T>& parsed, const Say& say) {
  using Outcome = std::pair<std::optional<std::size_t>, std::string>;
  if (parsed.value) return Outcome(parsed.size, say(*parsed.value));
  return parsed.size == 0 ? Outcome(0, "") : Outcome();
}

void socks5(std::string_view input) {
  namespace socks = wire::socks5;
  require_framed(input, [](std::string_view bytes) {
    return outcome(socks::parse_greeting(bytes), [](const socks::Greeting& greeting) {
      return std::string{greeting.offers_nothing ? 'n' : '-', greeting.offers_password ? 'p' : '-'};
    });
  });
  require_framed(input, [](std::string_view bytes) { return outcome(socks::parse_login(bytes), std::identity()); });
  require_framed(input, [](std::string_view bytes) {
    return outcome(socks::parse_request(bytes), [](const socks::Request& request) {
      return request.destination ? request.destination->text() : std::string();
    });
  });
  if (const auto request = socks::parse_request(input).value; request && request->destination) {
    require(Destination::parse(request->destination->text()) == *request->destination,
            "SOCKS5 names nothing that CONNECT could not");
  }
}

void proxy_header(std::string_view input) {
  require_framed(input, [](std::string_view bytes) {
    const auto header = wire::parse_proxy_header(bytes);
    return std::pair(header ? std::optional(header->size) : std::nullopt, header ? header->client : std::nullopt);
  });
  const auto header = wire::parse_proxy_header(input);
  if (!header || !header->client) return;
  const std::string address = header->client->address.text();
  const std::string again = (header->client->address.is_v4() ? "PROXY TCP4 " : "PROXY TCP6 ") + address + " " +
                            address + " " + std::to_string(header->client->port) + " 1\r\n";
  require(wire::parse_proxy_header(again).value_or(wire::ProxyHeader()).client == header->client,
          "both versions name a client alike");
}

void dns(std::string_view input) {
  const auto query = wire::dns::parse_query(input);
  if (!query) return;
  const bool answered = query->name && query->wants_address;
  const std::string reply =
      answered ? wire::dns::reply(*query, *Address::parse("198.18.0.1"), 1) : wire::dns::reply(*query, query->fault);
  require(reply.size() <= input.size() + (answered ? 16 : 0), "a reply amplifies nothing");
  require(reply.starts_with(input.substr(0, 2)) && !wire::dns::parse_query(reply), "it has the id, and gets no reply");

  ns_msg message{};
  require(
      ns_initparse(reinterpret_cast<const unsigned char*>(reply.data()), static_cast<int>(reply.size()), &message) == 0,
      "the C library reads the reply");
  if (!query->name) return;
  ns_rr record{};
  require(ns_parserr(&message, answered ? ns_s_an : ns_s_qd, 0, &record) == 0 &&
              ::strcasecmp(record.name, query->name->text().c_str()) == 0,
          "the reply is about the name that was decided");
}

std::string sized(std::size_t width, const std::string& bytes) {
  std::string out;
  while (width-- > 0) out += static_cast<char>(bytes.size() >> (8 * width));
  return out + bytes;
}

std::string hello(const std::string& name, std::size_t first_record) {
  const std::string extensions = "\0\x2b\0\3\2\3\4\0\0"s + sized(2, sized(2, '\0' + sized(2, name)));
  const std::string message =
      '\1' + sized(3, "\3\3" + std::string(32, 'r') + "\0\0\2\x13\1\1\0"s + sized(2, extensions));
  std::string records = "\x16\3\1" + sized(2, message.substr(0, first_record));
  return first_record < message.size() ? records + "\x16\3\3" + sized(2, message.substr(first_record)) : records;
}

}  // namespace

Targets handshake_targets() {
  const std::string binary = "\r\n\r\n\0\r\nQUIT\n\x21"s;
  return {
      {"client_hello",
       client_hello,
       {hello("Example.com.", 1000), hello("example.com", 2), hello("2001:db8::1", 60)},
       {"\x16\3\1\0\1"s, "\0\0\0\6\0\4\0\0\1a"s}},
      {"socks5",
       socks5,
       {"\5\2\0\2"s, "\1\1u\4hp_a", "\5\1\0\3"s + sized(1, "example.com") + "\1\xbb", "\5\1\0\1\xc0\0\2\7\0\x16"s,
        "\5\1\0\4"s + std::string(18, '\1')},
       {"::ffff:", "[::1]", "0x7f.1"}},
      {"proxy_header",
       proxy_header,
       {"PROXY TCP4 192.0.2.7 192.0.2.1 4000 3128\r\nGET", "PROXY TCP6 2001:db8::7 ::1 4000 3128\r\n",
        "PROXY UNKNOWN\r\n", binary + '\x11' + sized(2, std::string(12, '\1')),
        binary + '\x21' + sized(2, std::string(40, '\1'))},
       {"::ffff:", "65536", "\r\n"}},
      {"dns",
       dns,
       {"id\1\0\0\1\0\0\0\0\0\0\7Example\3com\0\0\1\0\1"s, "id\0\0\0\1\0\0\0\0\0\1\1a\0\0\x1c\0\1\0\0\x29"s},
       {"\xc0\x0c", "\0\0\1\0\1"s, sized(1, std::string(63, 'a'))}},
  };
}

}  // namespace hallpass::fuzz
