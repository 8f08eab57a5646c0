#include "storage/sources/foreign_run.hpp"

#include "harness/harness.hpp"
#include "meshckpt/reader.hpp"
#include "storage/sources/safetensors_bytes.hpp"

namespace meshckpt::test {
namespace {

namespace fs = std::filesystem;

/// Only the names and the first or last bytes that a format is recognised by. The Python tests have real files.
fs::path outline(const fs::path& folder, const std::map<std::string, std::string>& files) {
  for (const auto& [name, content] : files) {
    fs::create_directories((folder / name).parent_path());
    write_file(folder / name, content);
  }
  return folder;
}

std::vector<std::int64_t> steps_in(const fs::path& folder) {
  std::vector<std::int64_t> steps;
  for (const internal::ForeignPath& found : internal::list_foreign_run(folder).steps)
    steps.push_back(found.step.value_or(-1));
  return steps;
}

const std::string torch_zip = "PK\x03\x04" + std::string(22, '\0') + std::string("\x0a\0\0\0", 4) + "a/data.pkl";

TEST(ForeignKind, TheLibraryNamesEachFormatAndSaysThatPythonReadsIt) {
  outline(scratch(), {{"dcp/.metadata", ""},
                      {"accelerate/pytorch_model_fsdp_0/.metadata", ""},
                      {"model/pytorch_model.bin", torch_zip},
                      {"before zip", "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"},
                      {"orbax/7/default/_METADATA", ""},
                      {"axlearn/index", ""},
                      {"axlearn/gda/w/.zarray", ""},
                      {"bundle/ckpt-1.index", "\x57\xfb\x80\x8b\x24\x75\x47\xdb"}});
  const std::map<std::string, std::string_view> titles = {
      {"dcp", "(DCP)"},         {"dcp/.metadata", "(DCP)"},     {"accelerate", "(DCP)"},
      {"model", "torch.save"},  {"before zip", "torch.save"},   {"orbax", "Orbax"},
      {"orbax/7", "Orbax"},     {"orbax/7/default", "Orbax"},   {"axlearn", "an axlearn"},
      {"bundle", "TensorFlow"}, {"bundle/ckpt-1", "TensorFlow"}};
  for (const auto& entry : titles) {
    const auto open = [&] { (void)Reader(scratch() / entry.first); };
    EXPECT_TRUE(fails(ErrorCode::unsupported, open, {entry.second, "Python package reads"})) << entry.first;
  }
}

TEST(ForeignKind, TheStepIsReadFromTheNamesThatTrainersGive) {
  outline(scratch(), {{"my_model_7/_CHECKPOINT_METADATA", "{}"}});
  const std::map<std::string, std::int64_t> steps = {{"100", 100},
                                                     {"100.pt", 100},
                                                     {"step-9", 9},
                                                     {"iter_0000020", 20},
                                                     {"global_step7", 7},
                                                     {"ckpt-5.index", 5},
                                                     {"step_250_final.pt", 250},
                                                     {"checkpoint_3.pth.tar", 3},
                                                     {"epoch=1-step=20-loss=0.31.ckpt", 20},
                                                     {"my_model_7", 7},
                                                     {"last.ckpt", -1},
                                                     {"epoch_1.pt", -1},
                                                     {"checkpoint_epoch_1.pt", -1},
                                                     {"step_10k.pt", -1},
                                                     {"rng_state_0.pth", -1},
                                                     {"step--1", -1},
                                                     {"step", -1},
                                                     {".pt", -1},
                                                     {"step-99999999999999999999", -1}};
  for (const auto& [name, step] : steps) {
    const auto found = internal::step_in_name(scratch() / name);
    EXPECT_EQ(found ? found->step : -1, step) << name;
  }
}

TEST(ForeignKind, ARunHasItsFinishedStepsInTheOrderOfTheirNumbers) {
  const fs::path run = outline(scratch(), {{"step-100/.metadata", ""},
                                           {"step-9/.metadata", ""},
                                           {"step-30.ckpt", torch_zip},
                                           {"step-200/__0_0.distcp", ""},
                                           {"step-250.ckpt.tmp", torch_zip},
                                           {"step-300.orbax-checkpoint-tmp-1/_METADATA", ""},
                                           {"step-400/_CHECKPOINT_METADATA", R"({"commit_timestamp_nsecs": null})"},
                                           {"logs/events", ""},
                                           {"last.ckpt", torch_zip}});
  EXPECT_EQ(steps_in(run), (std::vector<std::int64_t>{9, 30, 100}));
  EXPECT_EQ(internal::list_foreign_run(run).unnumbered, std::vector<std::string>{"last.ckpt"});

  outline(run, {{"step-30-v1.ckpt", torch_zip}});
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, [&] { (void)steps_in(run); }, {"are step 30: name one"}));
  outline(run, {{"hpc_ckpt_1.ckpt", torch_zip}});
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, [&] { (void)steps_in(run); }, {"numbered in different ways"}));

  outline(run, {{"step_00000001/state.h5", ""}});
  EXPECT_TRUE(steps_in(run).empty());
}

TEST(ForeignKind, SafetensorsComeFirstWhateverElseAFolderHolds) {
  outline(scratch(), {{".metadata", ""},
                      {"pytorch_model.bin", torch_zip},
                      {"checkpoint-1/.metadata", ""},
                      {"model.safetensors", safetensors_file({{"w", "U8", {1}, "x"}})}});
  EXPECT_EQ(Reader(scratch()).tensors().size(), 1);
}

}  // namespace
}  // namespace meshckpt::test
