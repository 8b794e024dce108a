#include "audit/record/deferred.hpp"

#include "audit/record/json_record.hpp"

namespace hallpass::audit {

bool is_deferred(const boost::json::object& decision) {
  return text_field(object_field(decision, "facts"), "lookup") == deferred_lookup;
}

}  // namespace hallpass::audit
