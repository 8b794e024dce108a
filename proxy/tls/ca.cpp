#include "proxy/tls/ca.hpp"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include <optional>

#include "base/system.hpp"
#include "base/text/token.hpp"

namespace hallpass::tls {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Extensions = std::initializer_list<std::pair<int, std::string>>;

constexpr std::string_view file_heading = "hallpass inspection CA, format 1. Keep it secret.\n";
constexpr auto ca_lifetime = std::chrono::days(3650);
constexpr auto leaf_lifetime = std::chrono::days(7);
/// Also how far a certificate is backdated, for clients whose clocks are behind.
constexpr auto leaf_reuse = std::chrono::days(1);
constexpr std::size_t max_leaves = 4096;
constexpr std::size_t longest_common_name = 64;  // RFC 5280 appendix A

Key new_key() { return Key(EVP_EC_gen("P-256")); }

int no_password(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

bool set_time(ASN1_TIME* field, Instant time) {
  return ASN1_TIME_set(field, std::chrono::system_clock::to_time_t(time)) != nullptr;
}

bool add_name(X509* certificate, const char* field, const std::string& value) {
  return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_ASC,
                                    reinterpret_cast<const unsigned char*>(value.c_str()), -1, -1, 0) == 1;
}

/// `issuer` is null for a certificate that signs itself.
Certificate issue(const std::string& name, EVP_PKEY* key, X509* issuer, EVP_PKEY* issuer_key, Instant now,
                  Duration lifetime, Extensions extensions) {
  Certificate certificate(X509_new());
  X509* const x509 = certificate.get();
  if (issuer == nullptr) issuer = x509;
  std::uint64_t serial = 0;
  bool good = x509 != nullptr && RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof(serial)) == 1 &&
              X509_set_version(x509, X509_VERSION_3) == 1 &&
              ASN1_INTEGER_set_uint64(X509_get_serialNumber(x509), serial | 1U) == 1 &&
              set_time(X509_getm_notBefore(x509), now - leaf_reuse) &&
              set_time(X509_getm_notAfter(x509), now + lifetime) && add_name(x509, "O", "hallpass") &&
              (name.size() > longest_common_name || add_name(x509, "CN", name)) &&
              X509_set_issuer_name(x509, X509_get_subject_name(issuer)) == 1 && X509_set_pubkey(x509, key) == 1;
  X509V3_CTX context;
  X509V3_set_ctx(&context, issuer, x509, nullptr, nullptr, 0);
  for (const auto& [nid, value] : extensions) {
    X509_EXTENSION* extension = good ? X509V3_EXT_nconf_nid(nullptr, &context, nid, value.c_str()) : nullptr;
    good = extension != nullptr && X509_add_ext(x509, extension, -1) == 1;
    X509_EXTENSION_free(extension);
  }
  // Ed25519 and Ed448 take no separate digest.
  const bool pure = EVP_PKEY_is_a(issuer_key, "ED25519") == 1 || EVP_PKEY_is_a(issuer_key, "ED448") == 1;
  if (!good || X509_sign(x509, issuer_key, pure ? nullptr : EVP_sha256()) <= 0) return nullptr;
  return certificate;
}

std::string content_of(const Bio& memory) {
  char* data = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &data);
  return {data, static_cast<std::size_t>(size)};
}

Certificate new_root(EVP_PKEY* key, Instant now) {
  return issue(new_id("hallpass inspection CA "), key, nullptr, key, now, ca_lifetime,
               {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                {NID_key_usage, "critical,keyCertSign,cRLSign"},
                {NID_subject_key_identifier, "hash"}});
}

Result<std::string> new_ca_pem(Instant now) {
  const Key key = new_key();
  if (!key) return std::unexpected(failure("make a key for the inspection CA"));
  const Certificate certificate = new_root(key.get(), now);
  const Bio memory(BIO_new(BIO_s_mem()), BIO_free);
  if (!certificate || !memory || PEM_write_bio_X509(memory.get(), certificate.get()) != 1 ||
      PEM_write_bio_PrivateKey(memory.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) != 1) {
    return std::unexpected(failure("make the inspection CA"));
  }
  return std::string(file_heading) + content_of(memory);
}

/// The file appears whole or not at all, and one that another process made meanwhile is kept.
Result<void> create_once(const std::filesystem::path& file, const std::string& content) {
  std::string draft = file.string() + ".XXXXXX";
  const Descriptor descriptor(::mkostemp(draft.data(), O_CLOEXEC));
  const bool made = descriptor &&
                    std::cmp_equal(::write(descriptor.get(), content.data(), content.size()), content.size()) &&
                    ::fsync(descriptor.get()) == 0 && (::link(draft.c_str(), file.c_str()) == 0 || errno == EEXIST);
  Result<void> outcome = made ? Result<void>() : system_fault("write", file);
  if (descriptor) ::unlink(draft.c_str());
  return outcome;
}

/// What would make every client refuse every leaf, with a message that does not point here.
std::optional<std::string> fault_in(const std::vector<Certificate>& chain) {
  for (std::size_t i = 0; i < chain.size(); ++i) {
    const std::string which = "certificate " + std::to_string(i + 1);
    if (X509_cmp_current_time(X509_get0_notAfter(chain[i].get())) < 0) return which + " has expired";
    if (i > 0 && X509_check_issued(chain[i].get(), chain[i - 1].get()) != X509_V_OK) {
      return which + " did not issue the one before it; list the signing CA first and the root last";
    }
  }
  return std::nullopt;
}

}  // namespace

Ca::Ca(std::vector<Certificate> chain, Key key, Key leaf_key)
    : chain_(std::move(chain)), key_(std::move(key)), leaf_key_(std::move(leaf_key)) {}

Result<std::unique_ptr<Ca>> Ca::load(const std::filesystem::path& certificate_file,
                                     const std::filesystem::path& key_file) {
  std::vector<Certificate> chain;
  const Bio certificates(BIO_new_file(certificate_file.c_str(), "r"), BIO_free);
  while (certificates) {
    Certificate next(PEM_read_bio_X509(certificates.get(), nullptr, no_password, nullptr));
    if (!next) break;
    chain.push_back(std::move(next));
  }
  if (chain.empty()) return std::unexpected(failure("read a PEM certificate from " + certificate_file.string()));
  const std::optional<std::string> fault = fault_in(chain);
  ERR_clear_error();
  if (fault) return std::unexpected(certificate_file.string() + ": " + *fault);

  const Bio keys(BIO_new_file(key_file.c_str(), "r"), BIO_free);
  Key key(keys ? PEM_read_bio_PrivateKey(keys.get(), nullptr, no_password, nullptr) : nullptr);
  if (!key) return std::unexpected(failure("read an unencrypted PEM key from " + key_file.string()));
  if (X509_check_private_key(chain.front().get(), key.get()) != 1) {
    return std::unexpected(failure("use " + key_file.string() + " with " + certificate_file.string()));
  }
  if (X509_check_ca(chain.front().get()) == 0) {
    return std::unexpected(certificate_file.string() + " may not sign certificates; it needs basicConstraints CA:TRUE");
  }
  Key leaf_key = new_key();
  if (!leaf_key) return std::unexpected(failure("make a key for inspection"));
  return std::unique_ptr<Ca>(new Ca(std::move(chain), std::move(key), std::move(leaf_key)));
}

Result<std::unique_ptr<Ca>> Ca::load_or_create(const std::filesystem::path& file, Instant now) {
  if (::access(file.c_str(), F_OK) != 0) {
    const Result<std::string> pem = new_ca_pem(now);
    if (!pem) return std::unexpected(pem.error());
    if (const Result<void> created = create_once(file, *pem); !created) return std::unexpected(created.error());
  }
  return load(file, file);
}

Result<std::unique_ptr<Ca>> Ca::create(Instant now) {
  Key key = new_key();
  Key leaf_key = new_key();
  std::vector<Certificate> chain;
  chain.push_back(key && leaf_key ? new_root(key.get(), now) : nullptr);
  if (!chain.front()) return std::unexpected(failure("make the inspection CA"));
  return std::unique_ptr<Ca>(new Ca(std::move(chain), std::move(key), std::move(leaf_key)));
}

std::string Ca::root_pem() const {
  const Bio memory(BIO_new(BIO_s_mem()), BIO_free);
  PEM_write_bio_X509(memory.get(), chain_.back().get());
  return content_of(memory);
}

bool Ca::certify(ssl_st& connection, const Host& host, Instant now) {
  const auto leaf = leaf_for(host, now);
  bool good = leaf && SSL_use_certificate(&connection, leaf.get()) == 1 &&
              SSL_use_PrivateKey(&connection, leaf_key_.get()) == 1;
  for (std::size_t i = 0; good && i + 1 < chain_.size(); ++i)
    good = SSL_add1_chain_cert(&connection, chain_[i].get()) == 1;
  ERR_clear_error();
  return good;
}

std::shared_ptr<X509> Ca::leaf_for(const Host& host, Instant now) {
  {
    const std::lock_guard lock(mutex_);
    const auto cached = leaves_.find(host.text());
    if (cached != leaves_.end() && now - cached->second.minted_at < leaf_reuse) return cached->second.certificate;
  }
  // A Host has no comma or colon that could add another name. Strict verifiers want both key identifiers.
  const std::string name = host.address() ? host.address()->text() : host.text();
  std::shared_ptr<X509> leaf = issue(name, leaf_key_.get(), chain_.front().get(), key_.get(), now, leaf_lifetime,
                                     {{NID_subject_alt_name, (host.address() ? "IP:" : "DNS:") + name},
                                      {NID_basic_constraints, "critical,CA:FALSE"},
                                      {NID_key_usage, "critical,digitalSignature"},
                                      {NID_ext_key_usage, "serverAuth"},
                                      {NID_subject_key_identifier, "hash"},
                                      {NID_authority_key_identifier, "keyid,issuer"}});
  if (!leaf) return nullptr;
  const std::lock_guard lock(mutex_);
  if (leaves_.size() >= max_leaves) leaves_.erase(leaves_.begin());
  leaves_[host.text()] = {leaf, now};
  return leaf;
}

}  // namespace hallpass::tls
