#include "engine/verify/verify.hpp"

#include <algorithm>

#include "device/host_buffer.hpp"
#include "engine/restore/restore.hpp"
#include "storage/read/source_reader.hpp"

namespace meshckpt::internal {

void verify_checkpoint(Channel& channel, const std::filesystem::path& path,
                       const std::function<bool(std::string_view)>& is_wanted) {
  const std::shared_ptr<const Inventory> inventory = share_inventory(channel, path, Detail::checksums);
  const auto read_share = [&] {
    SourceReader reader(*inventory);
    const HostBuffer buffer(std::max(inventory->block_bytes, 8 * mib));
    std::int64_t turn = 0;
    const auto is_mine = [&] {
      if (turn++ % channel.size() != channel.rank()) return false;
      channel.note_progress();
      return true;
    };
    for (const StoredBlob& blob : inventory->blobs) {
      if (is_mine()) static_cast<void>(reader.read(blob));
    }
    for (std::uint32_t tensor = 0; tensor < inventory->tensors.size(); ++tensor) {
      const StoredTensor& stored = inventory->tensors[tensor];
      const std::int64_t bytes = is_wanted(stored.info.name) ? stored.bytes() : 0;
      for (std::int64_t at = 0; at < bytes; at += buffer.size()) {
        if (is_mine()) reader.read(tensor, at, std::span(buffer.data(), std::min(buffer.size(), bytes - at)));
      }
    }
  };
  read_as_listed(channel, path, *inventory, [&] { channel.together("verify", read_share); });
}

}  // namespace meshckpt::internal
