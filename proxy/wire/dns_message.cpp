#include "proxy/wire/dns_message.hpp"

namespace hallpass::wire::dns {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t header_size = 12;
constexpr std::size_t max_label = 63;
constexpr std::size_t max_name = 255;
constexpr std::string_view type_a_class_in = "\0\1\0\1"sv;

// RFC 1035 section 4.1.1.
constexpr unsigned is_reply = 0x8000;
constexpr unsigned opcode = 0x7800;
constexpr unsigned authoritative = 0x0400;
constexpr unsigned recursion_desired = 0x0100;
constexpr unsigned recursion_available = 0x0080;

unsigned word_at(std::string_view bytes, std::size_t at) {
  return unsigned{static_cast<std::uint8_t>(bytes[at])} << 8U | static_cast<std::uint8_t>(bytes[at + 1]);
}

void append_word(std::string& out, unsigned word) {
  out += static_cast<char>(word >> 8U);
  out += static_cast<char>(word);
}

bool read_question(std::string_view bytes, Query& query) {
  std::string name;
  bool dot_in_label = false;
  std::size_t at = 0;
  for (;;) {
    if (at >= bytes.size() || at >= max_name) return false;
    const std::size_t length = static_cast<std::uint8_t>(bytes[at++]);
    if (length == 0) break;
    // This also refuses compression, for which the first name of a message has nothing to point to.
    if (length > max_label) return false;
    const std::string_view label = bytes.substr(at, length);
    dot_in_label = dot_in_label || label.contains('.');
    name.append(label).push_back('.');
    at += length;
  }
  if (bytes.size() - at < type_a_class_in.size()) return false;
  query.question = bytes.substr(0, at + type_a_class_in.size());
  query.wants_address = query.question.ends_with(type_a_class_in);
  if (auto host = Host::parse(name); host && !host->address() && !dot_in_label) query.name = std::move(*host);
  return true;
}

std::string begin_reply(const Query& query, Code code, unsigned answers) {
  const unsigned echoed = word_at(query.header, 2) & (opcode | recursion_desired);
  std::string out(query.header.substr(0, 2));
  append_word(out, is_reply | authoritative | recursion_available | echoed | static_cast<unsigned>(code));
  for (const unsigned count : {query.question.empty() ? 0U : 1U, answers, 0U, 0U}) append_word(out, count);
  out += query.question;
  return out;
}

}  // namespace

std::optional<Query> parse_query(std::string_view message) {
  if (message.size() < header_size || (word_at(message, 2) & is_reply) != 0) return std::nullopt;
  Query query{.header = message.substr(0, header_size)};
  if ((word_at(message, 2) & opcode) != 0) {
    query.fault = Code::not_implemented;
  } else if (word_at(message, 4) != 1 || !read_question(message.substr(header_size), query)) {
    query.fault = Code::malformed;
  }
  return query;
}

std::string reply(const Query& query, Code code) { return begin_reply(query, code, 0); }

std::string reply(const Query& query, const Address& address, std::uint16_t ttl_seconds) {
  constexpr unsigned pointer_to_question = 0xC000 | header_size;
  std::string out = begin_reply(query, Code::ok, 1);
  append_word(out, pointer_to_question);
  out += type_a_class_in;
  for (const unsigned word : {0U, unsigned{ttl_seconds}, 4U}) append_word(out, word);
  for (const std::uint8_t byte : address.bytes()) out += static_cast<char>(byte);
  return out;
}

}  // namespace hallpass::wire::dns
