#include <openssl/pem.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <memory>

#include "audit/proof/receipt.hpp"
#include "audit/proof/redecide.hpp"
#include "audit/read/archive.hpp"
#include "audit/read/search.hpp"
#include "audit/record/json_record.hpp"
#include "audit/record/line.hpp"
#include "audit/record/records.hpp"
#include "grants/issue.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace hallpass::fuzz {
namespace {

namespace json = boost::json;
using namespace audit;

constexpr std::array<std::uint64_t, 2> basis{0, 1};
const char* const log_origin = "fuzz";

Texts lines_of(std::string_view text) {
  Texts lines;
  while (!text.empty()) lines.emplace_back(take_until(text, '\n'));
  return lines;
}

std::string numbered(std::uint64_t seq, const Batch& batch) {
  std::string line;
  Numbering(seq, now).append(line, batch.text, now);
  return line;
}

std::string decision_line(std::string_view method, std::string_view path, std::string_view claimed_host) {
  static const Destination destination = *Destination::parse("example.com:443");
  static const std::array addresses{*Address::parse("93.184.215.14")};
  static const std::string digest = std::string(text_field(*parse_record(numbered(0, policy_record({}))), "digest"));
  DecisionRecord record{.decided_at = now,
                        .task = "t",
                        .root_task = "t",
                        .grant = "g",
                        .via = "http",
                        .method = method,
                        .destination = &destination,
                        .path = path,
                        .addresses = addresses,
                        .policy = digest,
                        .basis = basis,
                        .facts = {.claimed_host = claimed_host}};
  record.id.characters.fill('0');
  Batch batch;
  add(batch, record);
  return numbered(2, batch);
}

/// A policy, a grant, and a request that they allow.
const std::string& sample_log() {
  static const std::string log = [] {
    Grant grant = *draft_grant({.task = "t", .allow = {{"example.com"}}}, {}, {}, now);
    grant.id = "g";
    return numbered(0, policy_record({})) + numbered(1, grant_record("created", grant, "admin")) +
           decision_line("GET", "/", "");
  }();
  return log;
}

/// What a client sent goes into a record, and must stay inside its field.
void write_line(std::string_view input) {
  const std::string_view method = take_until(input, '|');
  const std::string_view claimed_host = take_until(input, '|');
  std::string line = decision_line(method, input, claimed_host);
  line.pop_back();
  require(std::ranges::none_of(line, [](unsigned char c) { return c < ' ' || c == 0x7f; }), "a record is one line");
  const auto record = parse_record(line);
  require(record && text_field(*record, "verdict") == "allow" && text_field(*record, "host") == "example.com",
          "it is JSON in UTF-8, with its other fields intact");
  require(!text_field(*record, "path").contains('?'), "it has no query");
  std::string masked = line;
  mask_tokens(masked);
  require(masked == line, "it has no token");
  require(std::ranges::equal(basis_of(line), basis) && matches({.task = "t", .verdict = "allow"}, line) &&
              !matches({.task = "u"}, line) && !matches({.verdict = "deny"}, line),
          "the readers that parse no JSON are not misled");
}

/// Whatever stands in a log's file reaches these before anything has verified it.
void read_line(std::string_view line) {
  static const Texts sample = lines_of(sample_log());
  static const Grounds grounds{std::make_shared<const Ground>(*parse_ground(*parse_record(sample[0]))),
                               std::make_shared<const Ground>(*parse_ground(*parse_record(sample[1])))};
  if (const auto head = parse_head(line)) require(line.ends_with(head->rest), "a head lies within its line");
  basis_of(line);
  matches({.task = "t", .host = *Rule::parse(".example.com", ListKind::deny), .reason = "allowed"}, line);
  describe(line);
  const auto record = parse_record(line);
  if (!record) return;
  static_cast<void>(parse_ground(*record));
  if (const auto reason = decide_again(*record, grounds); reason && *reason == Reason::allowed) {
    require(Host::parse(text_field(*record, "host")) == *Host::parse("example.com"),
            "replay allows only what is granted");
  }
}

void audit_lines(std::string_view input) {
  write_line(input);
  read_line(input);
}

/// The same in every run, so that the receipts in a corpus stay valid.
const SigningKey& signing_key() {
  static const SigningKey key = [] {
    const Hash seed = sha256(log_origin);
    const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> raw(
        EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, seed.data(), seed.size()), EVP_PKEY_free);
    const std::unique_ptr<BIO, decltype(&BIO_free)> pem(BIO_new(BIO_s_mem()), BIO_free);
    PEM_write_bio_PrivateKey(pem.get(), raw.get(), nullptr, nullptr, 0, nullptr, nullptr);
    char* text = nullptr;
    const auto size = static_cast<std::size_t>(BIO_get_mem_data(pem.get(), &text));
    return SigningKey::load(as_file({text, size})).value();
  }();
  return key;
}

/// The receipt for the last of three lines.
std::string receipt_for(const Texts& lines) {
  const std::array leaves{leaf_hash(lines[0]), leaf_hash(lines[1]), leaf_hash(lines[2])};
  const Hash left = node_hash(leaves[0], leaves[1]);
  const auto entry = [&](std::size_t index, const Proof& proof) {
    json::array hashes;
    for (const Hash& hash : proof) hashes.emplace_back(to_base64(hash));
    return json::object{{"index", index}, {"record", lines[index]}, {"proof", hashes}};
  };
  const json::array entries{entry(2, {left}), entry(0, {leaves[1], leaves[2]}), entry(1, {leaves[0], leaves[2]})};
  const std::string note = Checkpoint::sign(signing_key(), log_origin, {3, node_hash(left, leaves[2])})->note;
  return json::serialize(json::object{{"v", 1}, {"checkpoint", note}, {"entries", entries}});
}

void receipts(std::string_view input) {
  static const VerifierKey key = signing_key().verifier(log_origin);
  static const Proven genuine = verify_receipt(receipt_for(lines_of(sample_log())), key).value();
  if (const auto proven = verify_receipt(input, key)) {
    require(proven->decision == genuine.decision && proven->basis == genuine.basis, "only what was signed verifies");
  }
  if (const auto other = VerifierKey::parse(input)) require(input.contains(other->text()), "a key has one spelling");

  // Whoever holds the key can sign anything, so the input is also taken as a log.
  const Texts lines = lines_of(input);
  if (lines.size() != 3) return;
  if (const auto proven = verify_receipt(receipt_for(lines), key)) {
    require(!tell(*proven).empty() && proven->decision == *parse_record(lines[2]), "a receipt tells its own decision");
  }
}

}  // namespace

Targets audit_targets() {
  const Texts words{"hp_01234567890123456789",
                    "hp%5F",
                    R"(","verdict":"deny)",
                    R"("task":"u")",
                    R"("basis":[7])",
                    R"("tls":true,"sni":"a")",
                    R"("masked":true)",
                    R"("line_altered":true)",
                    R"("limit":"a")",
                    "\u2028",
                    "\\u0000",
                    "18446744073709551615",
                    "null",
                    "close",
                    "alert",
                    "approval",
                    "server",
                    "dns",
                    "deny"};
  Texts lines = lines_of(sample_log());
  const Texts receipt_seeds{receipt_for(lines), sample_log(), signing_key().verifier(log_origin).text()};
  lines.emplace_back("GET|other.example.com:80|/a/hp_0123456789abcdefghijklmn?b");
  return {{"audit_lines", audit_lines, lines, words}, {"receipts", receipts, receipt_seeds, words}};
}

}  // namespace hallpass::fuzz
