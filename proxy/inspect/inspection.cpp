#include "proxy/inspect/inspection.hpp"

#include "base/text/encodings.hpp"
#include "base/text/lexical.hpp"

namespace hallpass::inspect {
namespace {

std::string header_value(const Secret& secret) {
  if (!secret.basic_user.empty()) return "Basic " + to_base64(secret.basic_user + ':' + secret.value);
  std::string value = secret.format;
  const std::size_t place = value.find("{}");
  return place == std::string::npos ? secret.value : value.replace(place, 2, secret.value);
}

}  // namespace

Inspection::Inspection(std::unique_ptr<tls::Interceptor> interceptor, const std::vector<Secret>& secrets)
    : interceptor_(std::move(interceptor)) {
  for (const Secret& secret : secrets) {
    secrets_.push_back({secret.name, secret.hosts, secret.header, header_value(secret), spellings_of(secret.value)});
    lower_case_.push_back(lexical::lowered(secret.value));
  }
  for (const HeldSecret& secret : secrets_) {
    needles_.insert(needles_.end(), secret.spellings.begin(), secret.spellings.end());
  }
  needles_.insert(needles_.end(), lower_case_.begin(), lower_case_.end());
}

std::string Inspection::without_secrets(std::string text) const {
  mask(text, needles_);
  return text;
}

}  // namespace hallpass::inspect
