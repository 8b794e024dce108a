#include <charconv>
#include <sstream>

#include "audit/proof/note.hpp"
#include "audit/record/json_record.hpp"
#include "tests/audit/fixture.hpp"

namespace hallpass::audit {
namespace {

using Object = boost::json::object;

/// RFC 6962, section 2.1, as it is written.
Hash model_root(std::span<const Hash> leaves) {
  if (leaves.size() < 2) return leaves.empty() ? sha256("") : leaves[0];
  std::size_t left = 1;
  while (left * 2 < leaves.size()) left *= 2;
  return node_hash(model_root(leaves.first(left)), model_root(leaves.subspan(left)));
}

std::string from_hex(std::string_view hex) {
  std::string bytes;
  for (std::size_t at = 0; at < hex.size(); at += 2) {
    unsigned byte = 0;
    std::from_chars(hex.data() + at, hex.data() + at + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

std::optional<Proof> proof_of(const Object& vector) {
  Proof proof;
  for (const auto& text : array_field(vector, "proof")) {
    const auto hash = hash_from_base64(text.as_string());
    if (!hash) return std::nullopt;
    proof.push_back(*hash);
  }
  return proof;
}

void expect_vectors(const std::filesystem::path& path, bool (*accepts)(const Object&, const Proof&)) {
  std::istringstream lines(test::read_file(path));
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    const Object vector = must(parse_record(line));
    const auto proof = proof_of(vector);
    EXPECT_EQ(proof && accepts(vector, *proof), !vector.at("wantErr").as_bool()) << line;
  }
  EXPECT_GT(count, 90);
}

/// Some vectors stand a word in for a root, which a Hash cannot hold. Its digest compares as the word would.
Hash root_of(const Object& vector, std::string_view key) {
  return hash_from_base64(text_field(vector, key)).value_or(sha256(text_field(vector, key)));
}

std::uint64_t number(const Object& vector, std::string_view key) { return vector.at(key).to_number<std::uint64_t>(); }

TEST(Tree, InclusionVectors) {
  const auto path = test::test_data("vectors/merkle-inclusion.jsonl");
  if (!path) GTEST_SKIP() << "no test data";
  expect_vectors(*path, [](const Object& vector, const Proof& proof) {
    const auto leaf = hash_from_base64(text_field(vector, "leafHash"));
    return leaf && verify_inclusion(*leaf, number(vector, "leafIdx"), proof,
                                    {number(vector, "treeSize"), root_of(vector, "root")});
  });
}

TEST(Tree, ConsistencyVectors) {
  const auto path = test::test_data("vectors/merkle-consistency.jsonl");
  if (!path) GTEST_SKIP() << "no test data";
  expect_vectors(*path, [](const Object& vector, const Proof& proof) {
    return verify_consistency({number(vector, "size1"), root_of(vector, "root1")}, proof,
                              {number(vector, "size2"), root_of(vector, "root2")});
  });
}

TEST(Tree, RootVectors) {
  const auto path = test::test_data("vectors/rfc6962-tree.json");
  if (!path) GTEST_SKIP() << "no test data";
  const Object vectors = must(parse_record(test::read_file(*path)));
  const auto& leaves = array_field(vectors, "leaf_inputs_hex");
  Frontier frontier;
  for (const auto& expected : array_field(vectors, "root_by_tree_size_hex")) {
    const Hash root = frontier.root();
    EXPECT_EQ(std::string(root.begin(), root.end()), from_hex(expected.as_string()));
    if (frontier.size() < leaves.size()) frontier.push(leaf_hash(from_hex(leaves[frontier.size()].as_string())));
  }
  EXPECT_EQ(frontier.size(), 8U);
}

TEST(Tree, EveryProofOfEverySmallTreeVerifiesAndNoOtherDoes) {
  std::vector<Hash> leaves;
  const Subtrees subtrees = [&](unsigned level, std::uint64_t index) -> Result<Hash> {
    return model_root(std::span(leaves).subspan(index << level, std::size_t{1} << level));
  };
  for (std::uint64_t size = 1; size <= 35; ++size) {
    leaves.push_back(leaf_hash(std::to_string(size)));
    const TreeHead head{size, model_root(leaves)};
    ASSERT_EQ(must(Frontier::of(subtrees, size)).root(), head.root);
    for (std::uint64_t index = 0; index < size; ++index) {
      const Proof inclusion = must(prove_inclusion(subtrees, index, size));
      ASSERT_TRUE(verify_inclusion(leaves[index], index, inclusion, head));
      ASSERT_FALSE(verify_inclusion(leaves[index], index ^ 1, inclusion, head));
      const Proof consistency = must(prove_consistency(subtrees, index + 1, size));
      ASSERT_TRUE(verify_consistency({index + 1, model_root(std::span(leaves).first(index + 1))}, consistency, head));
      ASSERT_FALSE(verify_consistency({index + 1, sha256("other")}, consistency, head));
    }
  }
}

TEST(Note, TheExampleOfTheSpecificationVerifies) {
  const auto path = test::test_data("vectors/signed-note-example.json");
  if (!path) GTEST_SKIP() << "no test data";
  const Object example = must(parse_record(test::read_file(*path)));
  const VerifierKey key = must(VerifierKey::parse(text_field(example, "vkey")));
  const std::string note(text_field(example, "note"));
  EXPECT_EQ(must(key.open(note)), note.substr(0, note.find("\n\n") + 1));
  EXPECT_FALSE(key.open("x" + note));
}

TEST(Note, ACosignatureIsPassedOverAndNoByteOfOursCanChange) {
  const test::TempDir directory;
  const SigningKey key = must(SigningKey::create(directory / "key"));
  const SigningKey witness = must(SigningKey::create(directory / "witness"));
  EXPECT_EQ(must(SigningKey::load(directory / "key")), key);
  const VerifierKey verifier = must(VerifierKey::parse(key.verifier("log").text() + "\r\n"));
  const std::string note = must(Checkpoint::sign(key, "log", {7, sha256("root")})).note;
  const std::size_t blank = note.find("\n\n");
  const std::string cosigned = must(witness.sign("witness", note.substr(0, blank + 1))) + note.substr(blank + 2);
  EXPECT_TRUE(must(Checkpoint::parse(cosigned)).check(verifier));
  EXPECT_EQ(error_of(witness.verifier("log").open(note)), "it is not signed by this key");
  for (std::size_t at = 0; at < note.size(); ++at) {
    std::string changed = note;
    changed[at] ^= 1;
    EXPECT_FALSE(verifier.open(changed)) << at;
    EXPECT_FALSE(verifier.open(note.substr(0, at))) << at;
  }
  EXPECT_FALSE(VerifierKey::parse("x" + verifier.text()));
  EXPECT_FALSE(Checkpoint::parse("log\n07" + note.substr(5)));
}

}  // namespace
}  // namespace hallpass::audit
