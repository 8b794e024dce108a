#include <openssl/pem.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <memory>

#include "audit/proof/receipt/gather.hpp"
#include "audit/proof/receipt/match.hpp"
#include "audit/proof/receipt/words.hpp"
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

/// A policy, a grant, a held request with its answer, its allow and its close.
const Texts& held_log() {
  static const Texts log = [] {
    Texts lines = lines_of(sample_log());
    json::object decision = parse_record(lines.back()).value();
    lines.pop_back();
    const json::object digests{{"target_sha256", to_hex(sha256("/"))}, {"body_sha256", to_hex(sha256(""))}};
    json::object request{{"method", "GET"}, {"host", "example.com"}, {"port", 443}, {"path", "/"}};
    request.insert(digests.begin(), digests.end());
    const auto enter = [&](std::string_view type, const json::object& fields) {
      lines.push_back(lines_of(numbered(lines.size(), make_record(type, fields))).front());
    };
    for (const char* event : {"requested", "approved"}) {
      enter("approval", {{"event", event}, {"id", "a"}, {"kind", "request"}, {"grant", "g"}, {"request", request}});
    }
    for (const char* key : {"v", "seq", "time", "type"}) decision.erase(key);
    decision["approval"] = "a";
    decision["facts"] = digests;
    enter("decision", decision);
    enter("close", {{"decision", decision.at("id")}, {"end", "done"}});
    return lines;
  }();
  return log;
}

/// Signs the lines, which must outlast the view.
LogView signed_view(const Texts& lines) {
  const Subtrees subtrees = [&lines](unsigned level, std::uint64_t index) {
    Frontier part;
    for (std::uint64_t at = index << level; at < (index + 1) << level; ++at) part.push(leaf_hash(lines.at(at)));
    return part.root();
  };
  const TreeHead head{lines.size(), Frontier::of(subtrees, lines.size())->root()};
  return {.checkpoint = Checkpoint::sign(signing_key(), log_origin, head).value(),
          .subtrees = subtrees,
          .end = lines.size(),
          .line = [&lines](std::uint64_t seq) -> Result<std::string> {
            if (seq >= lines.size()) return std::unexpected("missing");
            return lines[seq];
          },
          .scan =
              [&lines](std::uint64_t from, std::uint64_t below, std::string_view text, const LineVisitor& visit) {
                while (from < std::min(below, lines.size()) && (!lines[from].contains(text) || visit(lines[from])))
                  ++from;
                return Result<void>();
              }};
}

/// For each decision of a log, and for its task.
Texts receipts_for(const Texts& lines) {
  const LogView view = signed_view(lines);
  Texts made;
  for (std::size_t seq = 0; seq < lines.size(); ++seq) {
    if (lines[seq].contains(R"("type":"decision")")) made.push_back(make_receipt(view, {seq, lines[seq]}).value_or(""));
  }
  TaskReceipt of_task({"t"});
  if (of_task.add(view)) made.push_back(std::move(of_task).finish().value_or(""));
  return made;
}

void require_sound(const Proven& proven, const Texts& lines) {
  for (const ProvenLog& log : proven.logs) {
    for (const ProvenRecord& record : log.records) {
      const std::uint64_t seq = number_field(*record, "seq").value_or(0);
      require(*record == parse_record(lines.at(seq)).value(), "only what was signed verifies");
    }
    require(!log.is_whole() || log.records.size() == lines.size(), "only the whole log is complete");
  }
  for (const ProvenRequest& request : proven.requests) {
    const json::object& decision = *request.decision;
    require(!request.close || text_field(*request.close, "decision") == text_field(decision, "id"),
            "an outcome is its decision's");
    require(describe_request(request).at("decision") == decision, "a receipt tells its own decision");
    if (text_field(decision, "verdict") != "allow" || !decision.contains("approval")) continue;
    require(request.answer && text_field(*request.answer, "event") == "approved" &&
                text_field(*request.answer, "grant") == text_field(decision, "grant") &&
                number_field(*request.answer, "seq") < number_field(decision, "seq"),
            "an allow that was held was approved before, for its grant");
  }
  require(!tell(proven).empty(), "a receipt has a story");
  for (const ProvenRequest* request : match(proven, {.body = ""}).value_or(std::vector<const ProvenRequest*>())) {
    require(text_field(object_field(*request->decision, "facts"), "body_sha256") == to_hex(sha256("")),
            "a body matches by its digest");
  }
}

void receipts(std::string_view input) {
  static const VerifierKey key = signing_key().verifier(log_origin);
  if (const auto proven = verify_receipt(input, key)) require_sound(*proven, held_log());
  if (const auto other = VerifierKey::parse(input)) require(input.contains(other->text()), "a key has one spelling");

  // Whoever holds the key can sign anything, so the input is also taken as a log.
  const Texts lines = lines_of(input);
  if (lines.size() < 3 || lines.size() > 16) return;
  for (const std::string& receipt : receipts_for(lines)) {
    if (const auto proven = verify_receipt(receipt, key)) require_sound(*proven, lines);
  }
}

Texts receipt_seeds() {
  Texts seeds = receipts_for(held_log());
  // All of a log's records are their own shared proof.
  json::object shared = parse_record(seeds.back()).value();
  shared["proof"] = json::array();
  seeds.push_back(json::serialize(shared));
  const VerifierKey key = signing_key().verifier(log_origin);
  for (const std::string& seed : seeds) require(verify_receipt(seed, key).has_value(), "a genuine receipt verifies");
  std::string log;
  for (const std::string& line : held_log()) log += line + '\n';
  seeds.insert(seeds.end(), {log, key.text()});
  return seeds;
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
                    R"("until":"2030-01-01T00:00:00.000Z","rules":["example.com"])",
                    R"("more_logs":[{}])",
                    R"("proof":[])",
                    "CONNECT",
                    "rejected",
                    "null",
                    "close",
                    "alert",
                    "approval",
                    "server",
                    "dns",
                    "deny"};
  Texts lines = lines_of(sample_log());
  lines.emplace_back("GET|other.example.com:80|/a/hp_0123456789abcdefghijklmn?b");
  return {{"audit_lines", audit_lines, lines, words}, {"receipts", receipts, receipt_seeds(), words}};
}

}  // namespace hallpass::fuzz
