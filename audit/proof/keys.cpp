#include "audit/proof/keys.hpp"

#include <fmt/core.h>

#include "audit/record/json_record.hpp"

namespace hallpass::audit {
namespace {

/// Its second line is no number, so it can never pass for a checkpoint.
std::string handover_text(const VerifierKey& to) { return fmt::format("hallpass key handover v1\n{}\n", to.text()); }

}  // namespace

KeyPaths::KeyPaths(const std::filesystem::path& directory, const std::filesystem::path& named)
    : own(directory.parent_path() / "keys" / "audit.key"),
      next(own.native() + ".next"),
      wanted(named.empty() ? own : named) {}

Result<SigningKey> find_signer(const KeyPaths& paths, const Checkpoint& checkpoint) {
  std::string fault;
  // `wanted` comes again because a running server may rename `next` between two tries.
  for (const auto& path : {paths.wanted, paths.next, paths.own, paths.wanted}) {
    auto key = SigningKey::load(path);
    if (!key) {
      fault = key.error();
      continue;
    }
    const auto checked = checkpoint.check(key->verifier(checkpoint.origin));
    if (checked) return key;
    fault = fmt::format("the checkpoint does not verify with {}: {}", path.native(), checked.error());
  }
  return std::unexpected(fault);
}

Result<VerifierKey> verifier_key(const std::filesystem::path& directory, const std::filesystem::path& named) {
  const auto checkpoint = Checkpoint::read(directory / "checkpoint");
  if (!checkpoint) return std::unexpected(checkpoint.error());
  const auto key = find_signer(KeyPaths(directory, named), *checkpoint);
  if (!key) return std::unexpected(key.error());
  return key->verifier(checkpoint->origin);
}

Result<Batch> handover_record(const std::string& origin, const SigningKey& from, const SigningKey& to) {
  const auto note = from.sign(origin, handover_text(to.verifier(origin)));
  if (!note) return std::unexpected(note.error());
  return make_record("server", {{"event", "key_rotated"},
                                {"key", to.verifier(origin).text()},
                                {"previous_key", from.verifier(origin).text()},
                                {"handover", *note}});
}

std::optional<Handover> read_handover(const boost::json::object& record) {
  const auto from = VerifierKey::parse(text_field(record, "previous_key"));
  const auto to = VerifierKey::parse(text_field(record, "key"));
  if (!from || !to || from->name != to->name) return std::nullopt;
  if (from->open(text_field(record, "handover")).value_or("") != handover_text(*to)) return std::nullopt;
  return Handover{*from, *to};
}

}  // namespace hallpass::audit
