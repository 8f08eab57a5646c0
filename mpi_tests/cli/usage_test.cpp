#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "command.hpp"

namespace meshckpt::test {
namespace {

TEST(Usage, EveryCommandHasHelpWithAnExample) {
  EXPECT_TRUE(command({"--help"}).is(0, {"Examples", "Exit status"}));
  for (const std::string name : {"ls", "latest", "show", "verify", "diff", "import", "export", "gc"}) {
    EXPECT_TRUE(command({name, "--help"}).is(0, {"Examples:", "meshckpt " + name + " ", "--json"}));
  }
}

TEST(Usage, TheVersionNamesWhatItWasBuiltOn) {
  EXPECT_TRUE(command({"--version"}).is(0, {"meshckpt ", "MPI", "HDF5", "CUDA"}));
  EXPECT_EQ(command({"--version", "--json"}).json("/format_version"), "1");
}

TEST(Usage, AWrongCommandLineIsStatusTwo) {
  EXPECT_TRUE(command({}).is(2, {"name a command"}));
  EXPECT_TRUE(command({"frobnicate"}).is(2, {"frobnicate", "meshckpt --help"}));
  EXPECT_TRUE(command({"diff", "a"}).is(2, {"B is required", "meshckpt diff --help"}));
  EXPECT_TRUE(command({"show", ""}).is(2));
  EXPECT_EQ(command({"verify", "a", "--fast", "--json"}).json("/error/code"), R"("invalid_argument")");
}

TEST(Usage, AnErrorIsJsonTooWhenThatWasAskedFor) {
  const Outcome missing = command({"verify", "nothing", "--json"});
  EXPECT_TRUE(missing.is(2, {"meshckpt: nothing"}));
  EXPECT_EQ(missing.json("/error/code"), R"("not_found")");
}

TEST(Usage, EverySpellingOfACheckpointWorks) {
  save_weights("caf\xC3\xA9 run/step_00000001", {vector_of<float>("w", {1})}, {.step = 1});
  save_weights("caf\xC3\xA9 run/step_00000002", {vector_of<float>("w", {2})}, {.step = 2});
  for (const std::string rest : {"", "/", "/step_00000002", "/step_00000002/", "/step_00000002/state.h5"}) {
    const std::string path = "caf\xC3\xA9 run" + rest;
    EXPECT_EQ(command({"show", path, "--json"}).json("/step"), "2") << path;
    EXPECT_TRUE(command({"verify", path}).is(0, {"step_00000002: ok"}));
    EXPECT_TRUE(command({"diff", path, "caf\xC3\xA9 run/step_00000002"}).is(0));
    EXPECT_TRUE(command({"export", path, "w.safetensors", "--force"}).is(0, {"step_00000002"}));
  }
}

TEST(Usage, ControlCharactersNeverReachTheOutput) {
  const std::string name = "a\x1b[2J\n\x7f\xC2\x9B";
  std::string text = name;
  save_weights("run/step_00000001", {vector_of<float>(name, {1})},
               {.metrics = {{name, 1}}, .attributes = {{name, name}}}, [&](State& s) { s.add(name + "v", &text); });
  save_weights("other", {});
  damage_tensor("run/step_00000001", name, 0);
  for (Words words : {Words{"ls", "run", "--verify"}, Words{"show", "run"}, Words{"verify", "run"},
                      Words{"diff", "run", "other"}, Words{"export", "run", "out"}}) {
    for (const bool json : {false, true}) {
      if (json) words.emplace_back("--json");
      const Outcome outcome = command(words);
      EXPECT_TRUE(outcome.is(outcome.status, {json ? "a\\u001b[2J" : "a\\x1b[2J\\x0a"}));
      EXPECT_EQ((outcome.out + outcome.err).find_first_of("\x1b\x7f\x9B"), std::string::npos) << words[0];
    }
  }
}

TEST(Usage, AProgressBarShowsOnATerminalOnly) {
  save_weights("saved", {patterned("w", DType::float32, {1000})});
  EXPECT_EQ(command({"verify", "saved"}).err, "");

  const int terminal = ::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (terminal < 0) MESHCKPT_MACHINE_LACKS("pseudo-terminals");
  ASSERT_EQ(::unlockpt(terminal), 0);
  EXPECT_TRUE(command({"verify", "saved"}, {.err_path = ::ptsname(terminal)}).is(0));
  std::array<char, 256> drawn{};
  EXPECT_GT(::read(terminal, drawn.data(), drawn.size() - 1), 0);
  ::close(terminal);
  EXPECT_NE(std::string(drawn.data()).find("verifying [####"), std::string::npos) << drawn.data();
}

TEST(Usage, AReportThatCannotBeWrittenIsAnError) {
  EXPECT_TRUE(command({"--version"}, {.out_path = "/dev/full"}).is(2, {"standard output"}));
}

}  // namespace
}  // namespace meshckpt::test
