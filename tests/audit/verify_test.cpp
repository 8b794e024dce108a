#include "audit/proof/verify.hpp"

#include "audit/proof/keys.hpp"
#include "audit/write/retention.hpp"
#include "tests/audit/fixture.hpp"

namespace hallpass::audit {
namespace {

namespace fs = std::filesystem;

class SignedLog : public LogFixture {
 protected:
  void write_and_stop(int count) {
    start();
    fill(count);
    log.reset();
    key = must(verifier_key(directory, options.key_file));
  }

  void rewrite(const std::vector<std::string>& edited) const {
    std::string text;
    for (const std::string& line : edited) text += line + '\n';
    test::write_file(newest_file(), text);
  }

  Checkpoint checkpoint() const { return must(Checkpoint::read(directory / "checkpoint")); }
  std::string fault(const std::optional<Checkpoint>& since = {}) const {
    return error_of(verify(directory, key, since));
  }
  std::string refusal() const { return error_of(Log::open(directory, options, clock)); }

  VerifierKey key;
};

TEST_F(SignedLog, ACleanStopSignsExactlyAllLines) {
  for (const int count : {0, 1, 127, 300}) {
    write_and_stop(count);
    Frontier tree;
    for (const std::string& line : lines()) tree.push(leaf_hash(line));
    EXPECT_EQ(checkpoint().head.size, tree.size());
    EXPECT_EQ(checkpoint().head.root, tree.root());
    EXPECT_EQ(must(verify(directory, key)).unsigned_count, 0U);
  }
  EXPECT_EQ(fs::status(state / "keys/audit.key").permissions(), fs::perms(0600));
}

TEST_F(SignedLog, RecordsAreSignedWithoutBeingAsked) {
  options.sync = 1h;
  start();
  fill(3);
  EXPECT_TRUE(eventually([&] { return must(Checkpoint::parse(log->checkpoint())).head.size == 3; }));
  EXPECT_EQ(checkpoint().note, log->checkpoint());
}

TEST_F(SignedLog, VerifySaysWhatIsWrongAndWhere) {
  write_and_stop(300);
  const auto after = [&, original = lines()](auto edit) {
    auto edited = original;
    edit(edited);
    rewrite(edited);
    return fault();
  };
  EXPECT_THAT(after([](auto& all) { all[200][100] = 'y'; }), HasSubstr("record 200 has been changed: line 201 of "));
  EXPECT_THAT(after([](auto& all) { all.erase(all.begin() + 3); }), HasSubstr("record 3 has been removed: line 4"));
  EXPECT_THAT(after([](auto& all) { std::swap(all[3], all[4]); }), HasSubstr("out of order: line 4"));
  EXPECT_THAT(after([](auto& all) { all[4] = all[3]; }), HasSubstr("record 3 is repeated: line 5"));
  EXPECT_THAT(after([](auto& all) { all[9] = "junk"; }), HasSubstr("record 9 is damaged"));
  EXPECT_THAT(after([](auto& all) { all.resize(298); }), HasSubstr("covers 300 records, and it ends after 298"));
  EXPECT_EQ(after([](auto&) {}), "no error");
  test::write_file(directory / "extra.jsonl", "{}\n");
  EXPECT_THAT(fault(), HasSubstr("extra.jsonl is not a file that the log wrote"));
}

TEST_F(SignedLog, ACompressedCopyMustMatchItsPlainFile) {
  write_and_stop(300);
  const Segment plain = must(list_segments(directory)).back();
  const std::string text = test::read_file(plain.path);
  const auto with_copy = [&](const std::string& copy) {
    test::write_file(plain.path, copy);
    must(compress(plain, {}));
    test::write_file(plain.path, text);
    return fault();
  };
  EXPECT_EQ(with_copy(text), "no error");
  EXPECT_THAT(with_copy(std::string(text).replace(text.size() - 9, 1, "y")), HasSubstr(".jsonl.gz differs"));
  EXPECT_THAT(with_copy(text + "{}"), HasSubstr(".jsonl.gz differs"));
}

TEST_F(SignedLog, ALastLineWithoutANewlineIsReportedAsUnsigned) {
  write_and_stop(3);
  test::write_file(newest_file(), test::read_file(newest_file()) + lines().back());
  EXPECT_EQ(must(verify(directory, key)).unsigned_count, 1U);
}

TEST_F(SignedLog, AnotherKeyDoesNotVerify) {
  write_and_stop(3);
  key = must(SigningKey::create(state / "other")).verifier(key.name);
  EXPECT_THAT(fault(), HasSubstr("not signed by this key"));
}

TEST_F(SignedLog, RemovingOldFilesIsNotTakenForPruning) {
  options.file_size = 1000;
  write_and_stop(10);
  write_and_stop(10);
  fs::remove(segment_path(directory, 0));
  EXPECT_THAT(fault(), HasSubstr("no signed record says that they were pruned"));
}

TEST_F(SignedLog, ALogThatDoesNotExtendItsCheckpointIsNotContinued) {
  write_and_stop(10);
  const auto original = lines();
  const std::string note = checkpoint().note;
  rewrite({original.begin(), original.end() - 1});
  EXPECT_THAT(refusal(), testing::AllOf(HasSubstr("the log ends after 9"), HasSubstr("aside")));
  auto changed = original;
  changed[4][100] = 'y';
  rewrite(changed);
  EXPECT_THAT(refusal(), HasSubstr("record 4 is not the one that was signed"));
  fs::remove(directory / "leaves");
  EXPECT_THAT(refusal(), HasSubstr("the records do not match the checkpoint"));
  EXPECT_EQ(checkpoint().note, note);
  rewrite(original);
  fs::remove(state / "keys/audit.key");
  EXPECT_THAT(refusal(), HasSubstr("only with the key that signed it last"));
  fs::remove(directory / "checkpoint");
  EXPECT_THAT(refusal(), HasSubstr("checkpoint: No such file"));
}

TEST_F(SignedLog, StoredHashesAreNotNeededToVerifyAndAreMadeAgain) {
  write_and_stop(700);
  const std::string leaves = test::read_file(directory / "leaves");
  test::write_file(directory / "leaves", std::string(leaves).replace(5000, 4, "junk"));
  EXPECT_THAT(fault(), HasSubstr("the records match the checkpoint, but"));
  fs::remove(directory / "leaves");
  fs::remove(directory / "nodes");
  EXPECT_EQ(fault(), "no error");
  write_and_stop(0);
  EXPECT_EQ(test::read_file(directory / "leaves"), leaves);
  EXPECT_EQ(fault(), "no error");
}

TEST_F(SignedLog, ATailLeftByACrashIsReportedThenSignedAndRecorded) {
  write_and_stop(100);
  const std::string early = checkpoint().note;
  write_and_stop(200);
  test::write_file(directory / "checkpoint", early);
  EXPECT_EQ(must(verify(directory, key)).unsigned_count, 200U);
  write_and_stop(0);
  EXPECT_EQ(must(verify(directory, key)).checkpoint.head.size, 301U);
  EXPECT_THAT(lines().back(), HasSubstr(R"("signed_late","detail":"records 100 to 299)"));
}

TEST_F(SignedLog, AnEarlierCheckpointExposesTheKeyHolder) {
  write_and_stop(5);
  fs::copy(directory, state / "backup");
  const Checkpoint early = checkpoint();
  write_and_stop(5);
  const Checkpoint witnessed = checkpoint();
  EXPECT_EQ(fault(early), "no error");
  EXPECT_EQ(fault(witnessed), "no error");
  fs::remove_all(directory);
  fs::rename(state / "backup", directory);
  EXPECT_THAT(fault(witnessed), HasSubstr("rolled back"));
  write_and_stop(9);
  EXPECT_EQ(fault(), "no error");
  EXPECT_THAT(fault(witnessed), HasSubstr("rewritten"));
}

TEST_F(SignedLog, AWitnessGetsProofsBetweenAnyTwoCheckpoints) {
  start();
  std::vector<TreeHead> heads;
  for (const int count : {1, 126, 1, 1, 383, 517}) {
    fill(count);
    ASSERT_TRUE(log->flush());
    heads.push_back(checkpoint().head);
    for (const TreeHead& earlier : heads) {
      Proof proof;
      for (const auto& text : must(log->consistency_proof(earlier.size, heads.back().size))) {
        proof.push_back(hash_from_base64(text).value_or(Hash{}));
      }
      EXPECT_TRUE(verify_consistency(earlier, proof, heads.back()));
    }
  }
  EXPECT_FALSE(log->consistency_proof(1, heads.back().size + 1));
  EXPECT_FALSE(log->consistency_proof(5, 4));
}

TEST_F(SignedLog, AFullDiskKeepsTheOldCheckpointAndStopsTheLog) {
  write_and_stop(2);
  start();
  const std::string before = checkpoint().note;
  {
    const SizeLimit full(4096);
    fill(1);
    EXPECT_FALSE(log->flush());
    EXPECT_FALSE(log->writable());
    EXPECT_EQ(checkpoint().note, before);
  }
  EXPECT_TRUE(log->flush());
  EXPECT_EQ(must(verify(directory, key)).checkpoint.head.size, 4U);
}

TEST_F(SignedLog, TheOldKeyHandsOverToTheNew) {
  write_and_stop(3);
  const Checkpoint early = checkpoint();
  start();
  const VerifierKey next = must(SigningKey::create(state / "keys/audit.key.next")).verifier(key.name);
  ASSERT_TRUE(log->flush());
  EXPECT_FALSE(fs::exists(state / "keys/audit.key.next"));
  EXPECT_EQ(must(verifier_key(directory, {})), next);
  EXPECT_EQ(must(verify(directory, key, early)).signer, next);

  options.key_file = state / "named.pem";
  const VerifierKey named = must(SigningKey::create(options.key_file)).verifier(key.name);
  log->reconfigure(options);
  ASSERT_TRUE(log->flush());
  start();
  EXPECT_EQ(must(verify(directory, key, early)).signer, named);
  EXPECT_EQ(must(verify(directory, named, early)).signer, named);
}

TEST_F(SignedLog, LogsThatShareANamedKeyHaveOriginsOfTheirOwn) {
  options.key_file = state / "named.pem";
  test::write_file(options.key_file, "not a key");
  EXPECT_THAT(refusal(), HasSubstr("is not an Ed25519 key"));
  must(SigningKey::create(options.key_file));
  write_and_stop(1);
  directory = state / "second";
  const VerifierKey first = key;
  write_and_stop(1);
  EXPECT_EQ(first.public_key, key.public_key);
  EXPECT_THAT(error_of(verify(directory, first)), HasSubstr("it is of the log"));
}

}  // namespace
}  // namespace hallpass::audit
