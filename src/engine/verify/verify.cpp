#include "engine/verify/verify.hpp"

#include <algorithm>

#include "comm/mesh_context.hpp"
#include "engine/verify/container_check.hpp"
#include "storage/sources/listed_files.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt {
namespace internal {
namespace {

/// Collective. Runs each rank's share of the checks, and gives all what they found.
std::vector<Damage> find_damage(Team& team, const std::filesystem::path& path, const Inventory& inventory,
                                const std::function<void(DamageLog&)>& check_share) {
  DamageLog own;
  read_as_listed(team, path, inventory, [&] { team.together("verify", [&] { check_share(own); }); });
  std::vector<Damage> all = team.merge_all("gather damage", std::move(own),
                                           [](DamageLog& lower, const DamageLog& higher) { lower.merge(higher); })
                                .list();
  // Reading across a replacement looks like damage.
  if (!all.empty()) require_as_listed(team, path, inventory);
  return all;
}

VerifyReport verify_in_team(Team team, const std::filesystem::path& path, const VerifyOptions& options) {
  Inventory inventory;
  try {
    inventory = team.from_root("read the metadata", [&] { return read_inventory_to_examine(path, Detail::checksums); });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    return {
        .damaged = {{"file", error.subject().empty() ? path.string() : error.subject(), error.code(), error.cause()}}};
  }
  VerifyReport report{.kind = std::string(kind_name(inventory)), .tensors = std::ssize(inventory.tensors)};
  if (inventory.kind == SourceKind::foreign) {  // not all its files are listed
    for (const StoredTensor& tensor : inventory.tensors) report.file_bytes += tensor.bytes();
  } else {
    for (const StoredFile& file : inventory.files) report.file_bytes += file.bytes;
  }
  report.damaged = find_damage(team, path, inventory, [&](DamageLog& log) {
    check_entries(inventory, {}, options.progress, team, log);
    if (inventory.kind == SourceKind::checkpoint) check_containers(inventory, team, log);
  });
  return report;
}

}  // namespace

void require_restorable(Channel& channel, const std::filesystem::path& path, const IsWanted& is_wanted) {
  Team team(&channel);
  const Inventory inventory =
      team.from_root("read the metadata", [&] { return read_inventory(path, Detail::checksums); });
  const std::vector<Damage> found =
      find_damage(team, path, inventory, [&](DamageLog& log) { check_entries(inventory, is_wanted, {}, team, log); });
  if (found.empty()) return;
  const auto corrupt = std::ranges::find(found, ErrorCode::corrupt, &Damage::code);
  const Damage& worst = corrupt != found.end() ? *corrupt : found.front();
  throw Error(worst.code, worst.cause, worst.name);
}

}  // namespace internal

VerifyReport verify(const std::filesystem::path& path, const VerifyOptions& options) {
  using namespace internal;
  return doing("verify " + path.string(), [&] { return verify_in_team(Team(), path, options); });
}

VerifyReport verify(const Mesh& mesh, const std::filesystem::path& path, const VerifyOptions& options) {
  using namespace internal;
  const std::string action = "verify " + path.string();
  return doing(action, [&] {
    Channel& channel = MeshContext::of(mesh).channel();
    const Phase phase(channel.watch(), action);
    channel.agree("verify", std::nullopt, "path " + (path / "").lexically_normal().string());
    return verify_in_team(Team(&channel), path, options);
  });
}

}  // namespace meshckpt
