#include <algorithm>
#include <cstdlib>

#include "base/text/words.hpp"
#include "config/lists/registries.hpp"
#include "config/lists/rule_file.hpp"
#include "config/load.hpp"
#include "config/yaml/document.hpp"
#include "grants/terms/json.hpp"
#include "proxy/dns/hosts_file.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace hallpass::fuzz {
namespace {

/// Some presets ask a client program for its settings, and an input must start none.
bool isolate() {
  ::clearenv();
  ::setenv("PATH", "/nonexistent", 1);
  ::setenv("HOME", "/nonexistent", 1);
  ::setenv("SECRET", "a-secret-for-fuzzing", 1);
  return true;
}

/// Nor may it choose a file of this machine to be read.
bool names_a_file(const config::Node& node) {
  if ((node.key == "file" || node.key.ends_with("_file")) && node.text != "/nonexistent") return true;
  return std::ranges::any_of(node.children, names_a_file);
}

/// The policy's digest, or the complaint.
std::string load_config(std::string_view bytes) {
  const auto file = as_file(bytes);
  const auto document = config::parse_document(read_text_file(file).value_or(""));
  if (document && names_a_file(*document)) return {};
  const auto settings = config::load({.file = file, .state_dir = "/nonexistent"});
  if (!settings) {
    require(settings.error().starts_with(file.string() + ":"), "a complaint names the file");
    return settings.error();
  }
  const auto recorded = policy_from_json(to_json(settings->policy));
  require(recorded && policy_digest(*recorded) == policy_digest(settings->policy), "a recorded policy reads back");
  return policy_digest(*recorded);
}

/// The rules, or the complaint.
std::string load_allowlist(std::string_view bytes) {
  const auto rules = config::read_rule_file(as_file(bytes));
  if (!rules) return rules.error();
  std::string all;
  for (const std::string& rule : *rules) {
    require(preset_named(rule) || Rule::parse(rule, ListKind::allow), "a list holds only valid rules");
    all.append(rule) += '\n';
  }
  return all;
}

/// As Notepad saves ASCII text under "Unicode".
std::string in_utf16(std::string_view ascii) {
  std::string out = "\xff\xfe";
  for (const char c : ascii) {
    if (c == '\n') out.append({'\r', '\0'});
    out.append({c, '\0'});
  }
  return out;
}

template <std::string (*Load)(std::string_view)>
void text_file(std::string_view input) {
  [[maybe_unused]] static const bool isolated = isolate();
  const std::string outcome = Load(input);
  if (std::ranges::all_of(input, [](unsigned char c) { return c > 0 && c < 0x80 && c != '\r'; })) {
    require(Load(in_utf16(input)) == outcome, "the encoding and the line ends change nothing");
  }
}

void require_single_hosts(const config::Registries& registries) {
  for (const std::string& rule : registries.rules()) {
    require(Destination::parse(rule, 443) && Rule::parse(rule, ListKind::allow), "a registry's rule names one host");
  }
}

/// The input as a hosts file, as both forms of apt's sources, and as npm's settings.
void system_files(std::string_view input) {
  [[maybe_unused]] static const bool isolated = isolate();
  const std::string file = as_file(input);
  static const Host host = *Host::parse("a.example");
  require(dns::HostsFile(file).find(host).empty() || lowered(input).contains(host.text()),
          "a hosts file answers only for the names in it");

  config::Registries apt;
  for (const bool deb822 : {false, true}) {
    for (const std::string& uri : config::apt_uris(std::string(input), deb822)) apt.add(uri);
  }
  require_single_hosts(apt);

  ::setenv("npm_config_userconfig", file.c_str(), 1);
  ::setenv("npm_config_globalconfig", "/nonexistent", 1);
  if (const auto npm = config::npm_registries()) require_single_hosts(*npm);
}

}  // namespace

Targets config_targets() {
  return {
      {"config",
       text_file<load_config>,
       // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): one seed.
       {"listen: [127.0.0.1:3128, {address: \"[::1]:1\", advertise: a.example.com:1, proxy_protocol_from: "
        "[10.0.0.0/8]}]\n"
        "threads: 2\ndns:\n  servers: [127.0.0.1:5353]\ntimeouts: {request: 10s, idle: 2h}\n",
        "presets:\n  own: &own [a.example.com]\npolicy:\n  max_ttl: 24h # most\n  ceiling: [\"*.example.com\", "
        "preset:pypi]\n"
        "  deny: *own\n  internal:\n    - {hosts: [b.example.com], networks: [10.20.0.0/16]}\n"
        "  default_limits: {max_connections: 5}\n",
        "profiles:\n  build: {allow: [preset:pypi, {rule: a.example.com, ttl: 1m}], ttl: 30m, labels: {a: b}}\n",
        "inspect: {enabled: true}\nsecrets:\n  api: {env: SECRET, hosts: [a.example.com], format: \"Bearer {}\"}\n",
        "alerts:\n  webhook: {url: \"https://a.example.com/x\", secret_file: /nonexistent}\n  rules:\n"
        "    - {when: denials, count: 100, within: 60s, action: suspend}\n",
        "upstream_proxy: {url: \"http://u:p%40@a.example.com:8080\", except: [b.example.com], send: name}\n",
        "gateway: {listen: 10.200.0.1:3130, dns: 10.200.0.1:5300, subnets: [10.200.0.0/24]}\n"
        "grants:\n  - {task: t, sandbox_address: 10.200.0.5, allow: [example.com]}\n",
        "store: {postgres: \"postgresql://db.example.com/a\", max_staleness: 10s}\nadmin: {listen: 127.0.0.1:1}\n",
        R"({"audit": {"sync": "always", "keep": "7d", "max_size": "1GB"}, "metrics": {"listen": "127.0.0.1:9464"}})"},
       {"---\n", "...\n", "&a ", "*a", "<<: ", "!!str ", "? ", "|\n", ">-\n", "%YAML 1.2\n", "%TAG ", "\\ud83d\\ude00",
        "\uFEFF", "\u00A0", "null", "\n  ", "\n- "}},
      {"allowlist",
       text_file<load_allowlist>,
       {"# hosts\nexample.com # why\n\"*.example.org\"\npreset:pypi\nGET example.com/a\n",
        "acl ok dstdomain -n .example.com \\\n  example.org\nhttp_access allow ok\n"},
       {"\uFEFF", "\u00A0", "\u200B", "\r\n", "\xff\xfe", "\xfe\xff"}},
      {"system_files",
       system_files,
       {"192.0.2.1 A.example b.example # note\n2001:db8::1\ta.example.\n",
        "deb [arch=amd64] http://u:p@a.example:8080/debian stable main\n",
        "Types: deb\nURIs: https://a.example/x\n http://[2001:db8::1]/y\nEnabled: yes\n",
        "registry=https://a.example/${HOME}\n@own:registry = \"http://b.example:81\" ; note\n"},
       {"deb-src ", "${", "?}", "*.", ":1-9", "\r\n", "\xff\xfe"}},
  };
}

}  // namespace hallpass::fuzz
