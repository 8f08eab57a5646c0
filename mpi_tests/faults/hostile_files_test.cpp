#include <hdf5.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "faults/fault_test.hpp"
#include "storage/format/documents.hpp"

namespace meshckpt::test {
namespace {

/// Beside the checkpoint lies a sound one, which no link in the first may lead to.
class HostileFiles : public FaultTest {
 protected:
  HostileFiles() {
    model.save_as(path, 1);
    model.save_as(outside.parent_path(), 2);
  }

  /// Removes `name` from state.h5, and lets `replace` put something in its place.
  void replace_object(const char* name, const std::function<void(hid_t file)>& replace) {
    on_rank_zero([&] {
      const hid_t file = H5Fopen((path / "state.h5").c_str(), H5F_ACC_RDWR, H5P_DEFAULT);
      // An extra name keeps HDF5 from reusing the space.
      H5Lcreate_hard(file, name, file, "/before", H5P_DEFAULT, H5P_DEFAULT);
      EXPECT_GE(H5Ldelete(file, name, H5P_DEFAULT), 0);
      replace(file);
      EXPECT_GT(H5Lexists(file, name, H5P_DEFAULT), 0);
      EXPECT_GE(H5Fclose(file), 0);
    });
  }

  void link_outside(const char* name) {
    replace_object(
        name, [&](hid_t file) { H5Lcreate_external(outside.c_str(), name, file, name, H5P_DEFAULT, H5P_DEFAULT); });
  }

  static void make_dataset(hid_t file, const char* name, hsize_t bytes, const void* data,
                           const std::function<void(hid_t creation, hid_t space)>& arrange = {}) {
    const hid_t space = H5Screate_simple(1, &bytes, nullptr);
    const hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    if (arrange) arrange(creation, space);
    const hid_t dataset = H5Dcreate2(file, name, H5T_STD_U8LE, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    if (data != nullptr) H5Dwrite(dataset, H5T_STD_U8LE, H5S_ALL, H5S_ALL, H5P_DEFAULT, data);
    for (const hid_t id : {dataset, creation, space}) H5Idec_ref(id);
  }

  /// Sets one value of a document, and gives it a valid checksum.
  void forge(const char* name, const std::string& pointer, const nlohmann::json& value) {
    replace_object(name, [&](hid_t file) {
      const hid_t before = H5Dopen2(file, "/before", H5P_DEFAULT);
      std::string text(H5Dget_storage_size(before), '\0');
      H5Dread(before, H5T_STD_U8LE, H5S_ALL, H5S_ALL, H5P_DEFAULT, text.data());
      H5Dclose(before);
      nlohmann::json document = nlohmann::json::parse(internal::unseal(text));
      document.at(nlohmann::json::json_pointer(pointer)) = value;
      text = internal::seal(document.dump());
      make_dataset(file, name, text.size(), text.data());
    });
  }

  /// Fails the test if the restore looks outside.
  void restore_watched() {
    shim::configure({.folder = outside.parent_path()});
    shim::set_hook([](const shim::Call& call) {
      ADD_FAILURE() << call.name << " " << call.path;
      return shim::Verdict{};
    });
    restore(path, model.poisoned());
  }

  ::testing::AssertionResult is_refused(Phrases phrases = {}) {
    return fails_everywhere(
        ErrorCode::corrupt, [&] { restore_watched(); }, phrases);
  }

  const std::filesystem::path outside = folder / "outside/state.h5";
  static constexpr std::int64_t petabyte = std::int64_t{1} << 50;
};

TEST_F(HostileFiles, ALinkInPlaceOfATensorIsNeverFollowed) {
  link_outside("/state/weights");
  restore_watched();
  EXPECT_EQ(model.version(), 1);
}

TEST_F(HostileFiles, ALinkInPlaceOfTheManifestIsRefused) {
  link_outside("/meshckpt/manifest");
  EXPECT_TRUE(is_refused());
}

TEST_F(HostileFiles, ALinkInPlaceOfTheWholeGroupIsRefused) {
  link_outside("/meshckpt");
  EXPECT_TRUE(is_refused());
}

TEST_F(HostileFiles, AnIndexThatIsStoredInAnotherFileIsRefused) {
  replace_object("/meshckpt/index", [&](hid_t file) {
    make_dataset(file, "/meshckpt/index", 100, nullptr,
                 [&](hid_t creation, hid_t) { H5Pset_external(creation, outside.c_str(), 0, 100); });
  });
  EXPECT_TRUE(is_refused());
}

TEST_F(HostileFiles, AVirtualIndexIsRefused) {
  replace_object("/meshckpt/index", [&](hid_t file) {
    make_dataset(file, "/meshckpt/index", 100, nullptr, [&](hid_t creation, hid_t space) {
      H5Pset_virtual(creation, space, outside.c_str(), "/meshckpt/index", space);
    });
  });
  EXPECT_TRUE(is_refused());
}

TEST_F(HostileFiles, AFifoInPlaceOfAFileIsRefusedWithoutWaiting) {
  for (const char* name : {"part-0001.h5", "state.h5"}) {
    on_rank_zero([&] {
      std::filesystem::remove(path / name);
      EXPECT_EQ(::mkfifo((path / name).c_str(), 0600), 0);
    });
    EXPECT_TRUE(is_refused({name, "not a regular file"}));
  }
}

TEST_F(HostileFiles, ATensorLargerThanItsFileTakesNoMemory) {
  forge("/meshckpt/index", "/types/0/shape", {petabyte});
  EXPECT_TRUE(is_refused({"outside its file"}));
}

TEST_F(HostileFiles, ATensorInAFileThatIsNotListedIsRefused) {
  forge("/meshckpt/index", "/tensors/file/0", 2);
  EXPECT_TRUE(is_refused({"outside its file"}));
}

TEST_F(HostileFiles, ABlobLargerThanItsFileTakesNoMemory) {
  forge("/meshckpt/manifest", "/blobs/0/bytes", petabyte);
  EXPECT_TRUE(is_refused({"outside its dataset"}));
}

TEST_F(HostileFiles, MoreBlocksThanChecksumsAreRefused) {
  forge("/meshckpt/index", "/block_bytes", 64);
  EXPECT_TRUE(is_refused({"checksums"}));
}

TEST_F(HostileFiles, ATableOfChecksumsThatClaimsAPetabyteTakesNoMemory) {
  replace_object("/meshckpt/checksums",
                 [&](hid_t file) { make_dataset(file, "/meshckpt/checksums", petabyte, nullptr); });
  EXPECT_TRUE(is_refused({"checksums"}));
}

}  // namespace
}  // namespace meshckpt::test
