#include "tests/proxy/actions/requests.hpp"

namespace hallpass::actions {
namespace {

TEST(Readers, EachVerbIsNamedAfterItsProtocol) {
  for (const VerbInfo& verb : verb_table) {
    EXPECT_EQ(verb.text.substr(0, verb.text.find(':')), protocol_names[static_cast<std::size_t>(verb.protocol)]);
  }
}

TEST(Readers, AnOrdinaryDownloadIsNeitherGitNorAModelsBusiness) {
  EXPECT_EQ(Sent(Protocol::git, "GET /acme/app/archive/main.zip").actions(), "foreign");
  EXPECT_EQ(Sent(Protocol::model, "GET /robots.txt").actions(), "foreign");
}

}  // namespace
}  // namespace hallpass::actions
