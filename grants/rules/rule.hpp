#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"
#include "grants/rules/host.hpp"

namespace hallpass {

struct ActionPattern;

/// Which list a rule stands in. A rule without a port means 443 and 80 in an allow list, every port in a deny list.
/// An ask list is read as a deny list is.
enum class ListKind : std::uint8_t { allow, deny };

struct PortRange {
  std::uint16_t first;
  std::uint16_t last;
  bool operator==(const PortRange&) const = default;
};

/// What rules see of one HTTP request.
struct HttpLine {
  std::string_view method;
  std::string_view path;  ///< As it is forwarded, without its query. Empty stands for "/".
};

/// One line of an allow or deny list.
class Rule {
 public:
  enum class Scope : std::uint8_t { name, subdomains, name_and_subdomains, network, any };

  /// Presets are expanded before this.
  static Result<Rule> parse(std::string_view text, ListKind list);

  /// The canonical spelling, which `parse` reads back. "example.com:9000" stays as it is.
  const std::string& text() const { return text_; }
  Scope scope() const { return scope_; }
  const std::string& name() const { return name_; }
  const Network& network() const { return network_; }
  const std::vector<PortRange>& ports() const { return ports_; }
  /// A tcp:// rule: what the tunnel carries is not checked.
  bool raw() const { return raw_; }
  ListKind list() const { return list_; }
  /// In capitals and in order. Empty: every method.
  const std::vector<std::string>& methods() const { return methods_; }
  /// "/repos/*/issues/**". Empty: every path. For git, the repositories, without ".git".
  const std::string& path() const { return path_; }
  /// Null unless it is a rule on actions, which has no methods.
  const ActionPattern* action() const { return action_.get(); }
  /// Whether it has methods, a path or an action, and so needs inspection.
  bool is_http() const { return !methods_.empty() || !path_.empty() || action_; }

  bool covers_host(const Host& host) const;
  bool covers_port(std::uint16_t port) const;

 private:
  Rule() = default;

  std::string text_;
  std::string name_;
  std::vector<std::string> methods_;
  std::string path_;
  std::shared_ptr<const ActionPattern> action_;
  Network network_;
  std::vector<PortRange> ports_;
  Scope scope_ = Scope::name;
  ListKind list_ = ListKind::allow;
  bool raw_ = false;
};

}  // namespace hallpass
