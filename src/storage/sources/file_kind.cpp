#include "storage/sources/file_kind.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "storage/sources/keras_format.hpp"
#include "storage/sources/zip_format.hpp"

namespace meshckpt::internal {
namespace {

struct ForeignKind {
  std::string_view signature;
  ErrorCode code;
  std::string_view cause;
};

constexpr std::string_view pickle_cause =
    "this is a pickle file, but not one from torch.save; convert it to safetensors first";
constexpr std::string_view web_page_cause = "this is a web page, not weights: the download failed or needed a login";

constexpr std::array<ForeignKind, 14> foreign_kinds{{
    {"version https://git-lfs", ErrorCode::invalid_argument,
     "this is a Git LFS pointer, not the weights; fetch them with \"git lfs pull\""},
    {"/annex/objects/", ErrorCode::invalid_argument,
     "this is a git-annex pointer, not the weights; fetch them with \"git annex get\""},
    {"PK\x03\x04", ErrorCode::unsupported,
     "this is a zip archive, but neither a Keras model nor the pickle file that torch.save writes"},
    {"\x80\x02", ErrorCode::unsupported, pickle_cause},
    {"\x80\x03", ErrorCode::unsupported, pickle_cause},
    {"\x80\x04", ErrorCode::unsupported, pickle_cause},
    {"\x80\x05", ErrorCode::unsupported, pickle_cause},
    {"GGUF", ErrorCode::unsupported, "this is a GGUF file; convert it to safetensors first"},
    {"\x93NUMPY", ErrorCode::unsupported, "this is a NumPy file; convert it to safetensors or HDF5 first"},
    {"MATLAB 5.0 MAT-file", ErrorCode::invalid_argument,
     "this is a MAT-file of a version before 7.3, which is not HDF5; save it again with -v7.3"},
    {"\x1f\x8b", ErrorCode::unsupported, "this is a gzip file; unpack it first"},
    {"<!DOCTYPE", ErrorCode::invalid_argument, web_page_cause},
    {"<!doctype", ErrorCode::invalid_argument, web_page_cause},
    {"<html", ErrorCode::invalid_argument, web_page_cause},
}};

/// A length below 2^32, then JSON. It is asked first, since the length can spell any short signature.
bool starts_like_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 4) == std::string_view("\0\0\0\0", 4) &&
         std::string_view("{ \t\r\n").find(start[8]) != std::string_view::npos;
}

bool starts_like_json_object(std::string_view start) {
  if (start.starts_with("\xEF\xBB\xBF")) start.remove_prefix(3);
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && start[first] == '{' && start.find('\0') == std::string_view::npos;
}

/// Both kinds have a "weight_map", and its first file tells them apart.
FileKind kind_of_index(const File& file) {
  const std::string start = file.read_text(0, std::min(file.size(), 64 * kib));
  const std::size_t map = start.find("\"weight_map\"");
  const bool is_from_keras = map == std::string::npos
                                 ? file.path().native().ends_with(keras::index_extension)
                                 : start.find(fmt::format("{}\"", keras::weights_extension), map) != std::string::npos;
  return is_from_keras ? FileKind::keras_index : FileKind::safetensors_index;
}

/// The signature is at 0, or after a user block of 512 bytes times a power of two.
bool has_hdf5_signature(const File& file) {
  constexpr std::string_view signature = "\x89HDF\r\n\x1a\n";
  const std::int64_t last = file.size() - std::ssize(signature);
  for (std::int64_t at = 0; at <= last; at = std::max<std::int64_t>(2 * at, 512)) {
    if (file.read_text(at, std::ssize(signature)) == signature) return true;
    if (at > last / 2) break;
  }
  return false;
}

}  // namespace

FileKind kind_of(const File& file) {
  const std::string start = file.read_text(0, std::min<std::int64_t>(file.size(), 64));
  if (starts_like_safetensors(start)) return FileKind::safetensors;
  const std::filesystem::path extension = file.path().extension();
  const bool is_named_keras = extension == keras::archive_extension;
  if (keras::is_member_name(zip::first_name(start)) || (is_named_keras && start.starts_with("PK"))) {
    return FileKind::keras_archive;
  }
  for (const ForeignKind& kind : foreign_kinds) {
    if (start.starts_with(kind.signature)) fail_on(file.path().string(), kind.code, "{}", kind.cause);
  }
  if (has_hdf5_signature(file)) return FileKind::hdf5;
  if (starts_like_json_object(start)) return kind_of_index(file);

  if (extension == ".safetensors") return FileKind::safetensors;
  if (extension == ".json") return kind_of_index(file);
  if (extension == ".h5" || extension == ".hdf5") return FileKind::hdf5;
  if (is_named_keras) return FileKind::keras_archive;
  fail_on(file.path().string(), ErrorCode::invalid_argument, "not a checkpoint, a safetensors file or an HDF5 file");
}

File open_source_file(const std::filesystem::path& path, Caching caching) {
  try {
    return File::open_to_read(path, caching);
  } catch (const Error& error) {
    std::error_code not_a_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, not_a_link);
    if (error.code() != ErrorCode::not_found || not_a_link) throw;
    fail_on(path.string(), ErrorCode::not_found,
            "it is a symbolic link to {}, which is missing (was the folder copied without what its links point to?)",
            printable(target.string()));
  }
}

}  // namespace meshckpt::internal
