#include "audit/record/json_record.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "audit/record/records.hpp"
#include "base/text/escape.hpp"
#include "grants/terms/json.hpp"

namespace hallpass::audit {
namespace json = boost::json;

Batch make_record(std::string_view type, const json::object& fields) {
  Batch batch{.text = R"("type":")", .count = 1};
  append_escaped(batch.text, type);
  batch.text += fields.empty() ? "\"" : "\",";
  append_cleaned(batch.text, std::string_view(json::serialize(fields)).substr(1));
  mask_tokens(batch.text);
  batch.text += '\n';
  return batch;
}

std::string asked_for(const GrantSpec& spec) {
  return json::serialize(to_json(GrantSpec{.task = spec.task,
                                           .ttl = spec.ttl,
                                           .allow = spec.allow,
                                           .deny = spec.deny,
                                           .sources = spec.sources,
                                           .ask = spec.ask,
                                           .unlisted = spec.unlisted,
                                           .inspect = spec.inspect}));
}

Batch grant_record(std::string_view event, const Grant& grant, std::string_view actor, const GrantNotes& notes) {
  json::object fields{{"event", event}, {"grant", grant.id}, {"task", grant.task}, {"parent", nullptr}};
  if (!grant.parent.empty()) fields["parent"] = grant.parent;
  fields["actor"] = actor;
  if (!notes.made_at.empty()) fields["made_at"] = notes.made_at;
  if (!notes.asked.empty()) fields["asked"] = parse_record(notes.asked).value_or(json::object());
  if (notes.abridged) fields["abridged"] = true;
  fields["terms"] = to_json(grant);
  return make_record("grant", fields);
}

Batch policy_record(const Policy& policy) {
  json::object fields;
  fields["digest"] = policy_digest(policy);
  fields["policy"] = to_json(policy);
  return make_record("policy", fields);
}

Batch server_record(std::string_view event, std::string_view detail) {
  json::object fields;
  fields["event"] = event;
  if (!detail.empty()) fields["detail"] = detail;
  return make_record("server", fields);
}

Result<json::object> parse_record(std::string_view line) {
  json::error_code error;
  json::value value = json::parse(line, error);
  if (error || !value.is_object()) return std::unexpected("it is not a JSON object");
  return std::move(value.get_object());
}

}  // namespace hallpass::audit
