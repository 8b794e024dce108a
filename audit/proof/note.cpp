#include "audit/proof/note.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include <algorithm>
#include <charconv>

#include "base/files/file.hpp"
#include "base/text/lexical.hpp"

namespace hallpass::audit {
namespace {

constexpr std::string_view signature_start = "\u2014 ";
constexpr unsigned char ed25519_type = 1;
constexpr std::size_t id_size = 4;
constexpr std::size_t signature_size = 64;
constexpr std::size_t largest_note = std::size_t{1} << 20;

using Bytes = std::vector<unsigned char>;
using Context = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;
using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

/// OpenSSL keeps errors for each thread, where they would be taken for those of a later call.
std::unexpected<std::string> openssl_error(std::string message) {
  ERR_clear_error();
  return std::unexpected(std::move(message));
}

/// Removes the front of `text` up to `separator`, and returns it.
std::optional<std::string_view> take_until(std::string_view& text, char separator) {
  const std::size_t at = text.find(separator);
  if (at == std::string_view::npos) return std::nullopt;
  const std::string_view front = text.substr(0, at);
  text.remove_prefix(at + 1);
  return front;
}

struct Parts {
  std::string_view text;
  std::string_view signatures;
};

std::optional<Parts> split_note(std::string_view note) {
  const std::size_t blank = note.rfind("\n\n");
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\n'; };
  if (blank == std::string_view::npos || !note.ends_with('\n') || std::ranges::any_of(note, is_control)) {
    return std::nullopt;
  }
  return Parts{note.substr(0, blank + 1), note.substr(blank + 2)};
}

Bytes typed_key(const VerifierKey& key) {
  Bytes bytes(1 + key.public_key.size(), ed25519_type);
  std::ranges::copy(key.public_key, bytes.begin() + 1);
  return bytes;
}

Bytes id_of(const VerifierKey& key) {
  const Bytes typed = typed_key(key);
  const Hash hash = sha256(key.name + '\n' + std::string(typed.begin(), typed.end()));
  return {hash.begin(), hash.begin() + id_size};
}

bool is_signature(const VerifierKey& key, std::string_view text, std::span<const unsigned char> signature) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> public_key(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, key.public_key.data(), key.public_key.size()),
      EVP_PKEY_free);
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  return public_key && context &&
         EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, public_key.get()) == 1 &&
         EVP_DigestVerify(context.get(), signature.data(), signature.size(), bytes_of(text), text.size()) == 1;
}

}  // namespace

Result<VerifierKey> VerifierKey::parse(std::string_view text) {
  text = lexical::trimmed(text);
  std::string_view rest = text;
  const auto name = take_until(rest, '+');
  const auto bytes = take_until(rest, '+') ? from_base64(rest) : std::nullopt;
  VerifierKey key;
  if (name && !name->empty() && bytes && bytes->size() == 1 + key.public_key.size()) {
    key.name = *name;
    std::copy(bytes->begin() + 1, bytes->end(), key.public_key.begin());
    if (key.text() == text) return key;
  }
  return std::unexpected("this is not a verifier key; give the whole line that `hallpass audit key` prints");
}

std::string VerifierKey::text() const {
  return fmt::format("{}+{}+{}", name, to_hex(id_of(*this)), to_base64(typed_key(*this)));
}

Result<std::string> VerifierKey::open(std::string_view note) const {
  auto parts = split_note(note);
  if (!parts) return std::unexpected("it is not a signed note");
  const Bytes id = id_of(*this);
  bool verified = false;
  while (auto line = take_until(parts->signatures, '\n')) {
    if (!line->starts_with(signature_start)) return std::unexpected("it has a malformed signature line");
    line->remove_prefix(signature_start.size());
    const auto signer = take_until(*line, ' ');
    const auto bytes = from_base64(*line);
    if (!signer || !bytes || bytes->size() <= id_size) return std::unexpected("it has a malformed signature line");
    const std::span keyed(bytes_of(*bytes), bytes->size());
    if (verified || *signer != name || !std::ranges::equal(keyed.first(id_size), id)) continue;
    verified = is_signature(*this, parts->text, keyed.subspan(id_size));
    if (!verified) return openssl_error("its signature does not match its text");
  }
  if (!verified) return std::unexpected("it is not signed by this key");
  return std::string(parts->text);
}

std::optional<SigningKey> SigningKey::adopt(EVP_PKEY* key) {
  SigningKey adopted;
  adopted.key_.reset(key, EVP_PKEY_free);
  std::size_t size = adopted.public_key_.size();
  if (key == nullptr || EVP_PKEY_is_a(key, "ED25519") != 1 ||
      EVP_PKEY_get_raw_public_key(key, adopted.public_key_.data(), &size) != 1) {
    return std::nullopt;
  }
  return adopted;
}

Result<SigningKey> SigningKey::load(const std::filesystem::path& path) {
  auto pem = read_whole(path, largest_note);
  if (!pem) return std::unexpected(pem.error());
  const Bio bio(BIO_new_mem_buf(pem->data(), static_cast<int>(pem->size())), BIO_free);
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  auto key = adopt(bio ? PEM_read_bio_PrivateKey(bio.get(), nullptr, no_passphrase, nullptr) : nullptr);
  OPENSSL_cleanse(pem->data(), pem->size());
  if (key) return std::move(*key);
  return openssl_error(fmt::format(
      "{} is not an Ed25519 key in PEM without a passphrase; `openssl genpkey -algorithm ed25519` makes one",
      path.native()));
}

Result<SigningKey> SigningKey::create(const std::filesystem::path& path) {
  if (const auto made = make_directory(path.parent_path()); !made) return std::unexpected(made.error());
  auto key = adopt(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
  const Bio bio(BIO_new(BIO_s_secmem()), BIO_free);
  if (!key || !bio ||
      PEM_write_bio_PrivateKey(bio.get(), key->key_.get(), nullptr, nullptr, 0, nullptr, nullptr) != 1) {
    return openssl_error("OpenSSL cannot make an Ed25519 key");
  }
  char* pem = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(bio.get(), &pem));
  if (const auto stored = replace_file(path, {pem, size}); !stored) return std::unexpected(stored.error());
  return std::move(*key);
}

VerifierKey SigningKey::verifier(std::string_view name) const { return {std::string(name), public_key_}; }

Result<std::string> SigningKey::sign(std::string_view name, std::string_view text) const {
  Bytes bytes = id_of(verifier(name));
  bytes.resize(id_size + signature_size);
  std::size_t size = signature_size;
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key_.get()) != 1 ||
      EVP_DigestSign(context.get(), &bytes[id_size], &size, bytes_of(text), text.size()) != 1) {
    return openssl_error("OpenSSL cannot sign");
  }
  return fmt::format("{}\n{}{} {}\n", text, signature_start, name, to_base64(bytes));
}

Result<Checkpoint> Checkpoint::parse(std::string note) {
  std::string_view text = split_note(note).value_or(Parts()).text;
  const auto origin = take_until(text, '\n');
  const std::string_view digits = take_until(text, '\n').value_or("");
  const auto root = hash_from_base64(take_until(text, '\n').value_or(""));
  std::uint64_t size = 0;
  std::from_chars(digits.begin(), digits.end(), size);
  if (!origin || origin->empty() || !root || std::to_string(size) != digits) {
    return std::unexpected("it is not a checkpoint");
  }
  return Checkpoint{std::string(*origin), {size, *root}, std::move(note)};
}

Result<Checkpoint> Checkpoint::read(const std::filesystem::path& path) {
  auto note = read_whole(path, largest_note);
  if (!note) return std::unexpected(note.error());
  // A shell's $(...) drops the last newline of a checkpoint that is kept elsewhere.
  if (!note->ends_with('\n')) *note += '\n';
  auto checkpoint = parse(std::move(*note));
  if (!checkpoint) return std::unexpected(fmt::format("{} is not a checkpoint", path.native()));
  return checkpoint;
}

Result<Checkpoint> Checkpoint::sign(const SigningKey& key, const std::string& origin, const TreeHead& head) {
  auto note = key.sign(origin, fmt::format("{}\n{}\n{}\n", origin, head.size, to_base64(head.root)));
  if (!note) return std::unexpected(note.error());
  return Checkpoint{origin, head, std::move(*note)};
}

Result<void> Checkpoint::check(const VerifierKey& key) const {
  if (origin != key.name) return std::unexpected(fmt::format("it is of the log {}, not of {}", origin, key.name));
  if (const auto text = key.open(note); !text) return std::unexpected(text.error());
  return {};
}

}  // namespace hallpass::audit
