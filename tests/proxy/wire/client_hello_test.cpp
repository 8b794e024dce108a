#include "proxy/wire/client_hello.hpp"

#include <gtest/gtest.h>
#include <openssl/ssl.h>

#include <memory>

#include "tests/proxy/wire/samples.hpp"

namespace hallpass::wire {
namespace {

using namespace std::string_literals;
using test::client_hello;
using test::extension;
using test::in_records;
using test::server_name_extension;
using test::with_length;

std::string sniffed(std::string_view input) { return test::outcome(sniff_opening(input)); }

std::string sniffed_with(std::string_view extensions) { return sniffed(in_records(client_hello(extensions))); }

/// What OpenSSL sends first. Offering many protocols makes it long enough for several records.
std::string openssl_hello(std::string name, int max_version, int protocols = 1) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  const std::unique_ptr<SSL, decltype(&SSL_free)> ssl(SSL_new(context.get()), SSL_free);
  BIO* output = BIO_new(BIO_s_mem());
  SSL_set_bio(ssl.get(), BIO_new(BIO_s_mem()), output);
  SSL_set_max_proto_version(ssl.get(), max_version);
  SSL_set_max_send_fragment(ssl.get(), 512);
  if (!name.empty()) SSL_set_tlsext_host_name(ssl.get(), name.data());
  std::string offers;
  for (int i = 0; i < protocols; ++i) offers += with_length(1, "protocol-" + std::to_string(i));
  SSL_set_alpn_protos(ssl.get(), reinterpret_cast<const unsigned char*>(offers.data()),
                      static_cast<unsigned>(offers.size()));
  SSL_connect(ssl.get());
  std::string bytes(BIO_ctrl_pending(output), '\0');
  BIO_read(output, bytes.data(), static_cast<int>(bytes.size()));
  return bytes;
}

TEST(ClientHello, FromOpenSslGivesItsNameAtItsLastByte) {
  for (const int version : {TLS1_2_VERSION, TLS1_3_VERSION}) {
    for (const int protocols : {1, 200}) {
      const std::string hello = openssl_hello("API.Example.com", version, protocols);
      EXPECT_EQ(sniffed(hello), "api.example.com");
      for (std::size_t size = 0; size < hello.size(); ++size) {
        const std::size_t needs = sniff_opening(std::string_view(hello).substr(0, size)).needs;
        ASSERT_TRUE(needs > size && needs <= hello.size()) << size;
      }
    }
    EXPECT_EQ(sniffed(openssl_hello("", version)), "nameless");
  }
}

TEST(ClientHello, MayBeFollowedByEarlyData) {
  EXPECT_EQ(sniffed(openssl_hello("a.test", TLS1_3_VERSION) + "\x17\x03\x03" + with_length(2, "early")), "a.test");
}

TEST(Opening, ThatIsNotTlsIsKnownFromItsFirstBytes) {
  for (const std::string_view input : {"G", "SSH-2.0-x\r\n", "\x17\x03\x03", "\x16\x02", "\x80\x2e\x01"}) {
    EXPECT_EQ(sniffed(input), "not tls") << input;
  }
  for (const std::string_view input : {"", "\x16", "\x16\x03"}) EXPECT_EQ(sniffed(input), "undecided");
}

TEST(ClientHello, IsUnreadableUnlessItHasOneNameOrNone) {
  const std::string one = server_name_extension({"a.test"});
  EXPECT_EQ(sniffed_with(extension(0x0a0a, "") + one + extension(21, "pad")), "a.test");
  EXPECT_EQ(sniffed(in_records(client_hello(std::nullopt))), "nameless");
  EXPECT_EQ(sniffed_with(one + one), "unreadable");
  EXPECT_EQ(sniffed_with(extension(0, "") + one), "unreadable");
  EXPECT_EQ(sniffed_with(server_name_extension({"a.test", "b.test"})), "unreadable");
  EXPECT_EQ(sniffed_with(server_name_extension({})), "unreadable");
  EXPECT_EQ(sniffed_with(extension(0, with_length(2, "\x01" + with_length(2, "a.test")))), "unreadable");
}

TEST(ClientHello, MayNameAnAddress) {
  EXPECT_EQ(sniffed_with(server_name_extension({"192.0.2.7"})), "192.0.2.7");
  EXPECT_EQ(sniffed_with(server_name_extension({"[2001:db8::1]"})), "[2001:db8::1]");
  EXPECT_EQ(sniffed_with(server_name_extension({"2001:db8::1"})), "[2001:db8::1]");
}

TEST(ClientHello, IsUnreadableIfItsNameIsInvalid) {
  for (const std::string& name :
       std::vector<std::string>{"", "192.0.2.7\0.b.test"s, "::1\0.b.test"s, "127.1", "a.test\0.b.test"s, "a.test:443",
                                " a.test", "\xc3\xa9.test", std::string(300, 'a')}) {
    EXPECT_EQ(sniffed_with(server_name_extension({name})), "unreadable") << name;
  }
}

TEST(ClientHello, IsUnreadableIfItsLengthsOrRecordsAreWrong) {
  const std::string one = server_name_extension({"a.test"});
  const std::string message = client_hello(one);
  const std::string start = in_records(message.substr(0, 10));
  const std::vector<std::string> faults = {
      in_records(client_hello(one + "\x01")),
      in_records(client_hello(one + extension(21, "pad").substr(0, 6))),
      in_records(client_hello(extension(0, one.substr(4) + "x"))),
      in_records("\x01" + with_length(3, message.substr(4) + "x")),
      in_records("\x01" + with_length(3, "")),
      in_records("\x02" + message.substr(1)),
      in_records(message + client_hello(server_name_extension({"b.test"}))),
      start + "\x16\x03\x01\0\0"s + in_records(message.substr(10)),
      start + "\x17\x03\x01" + with_length(2, message.substr(10)),
      "\x16\x03\x01\x40\x01",
      in_records("\x01\xff\xff\xff"),
  };
  for (std::size_t i = 0; i < faults.size(); ++i) EXPECT_EQ(sniffed(faults[i]), "unreadable") << i;
}

TEST(ClientHello, MayFillTheBufferButNotMore) {
  const std::string message = client_hello(extension(21, std::string(60'000, 'p')) + server_name_extension({"a.test"}));
  EXPECT_EQ(sniffed(in_records(message)), "a.test");
  const std::string too_long = in_records(message, 20);
  EXPECT_EQ(sniffed(too_long), "unreadable");
  const test::Trickled trickled = test::sniff_trickling(too_long);
  EXPECT_EQ(test::outcome(trickled.sniffed), "unreadable");
  EXPECT_LE(trickled.read, max_client_hello_size);
}

TEST(ClientHello, InThousandsOfRecordsIsReadInFewPasses) {
  const std::string message = client_hello(extension(21, std::string(10'000, 'p')) + server_name_extension({"a.test"}));
  const test::Trickled trickled = test::sniff_trickling(in_records(message, 1));
  EXPECT_EQ(test::outcome(trickled.sniffed), "a.test");
  EXPECT_LT(trickled.calls, 100U);
}

}  // namespace
}  // namespace hallpass::wire
