#include <ucp/api/ucp.h>

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "group/carried/carrier.hpp"

namespace meshckpt::internal {
namespace {

constexpr ucp_tag_t whole_tag = ~ucp_tag_t{0};

void check_ucx(ucs_status_t status, std::string_view what) {
  if (status != UCS_OK) throw std::runtime_error("UCX cannot " + std::string(what) + ": " + ucs_status_string(status));
}

Carrier::Ticket ticket_of(ucs_status_ptr_t result, const char* what) {
  if (UCS_PTR_IS_ERR(result)) check_ucx(UCS_PTR_STATUS(result), what);
  return result;
}

using Config = std::unique_ptr<ucp_config_t, decltype(&ucp_config_release)>;

Config config_for(const std::string& devices) {
  ucp_config_t* read = nullptr;
  check_ucx(ucp_config_read(nullptr, nullptr, &read), "read its settings");
  Config config(read, ucp_config_release);
  const ucs_status_t status = devices.empty() ? ucp_config_modify(read, "TLS", "sm,self")
                                              : ucp_config_modify(read, "NET_DEVICES", devices.c_str());
  check_ucx(status, "choose its devices");
  return config;
}

class UcxCarrier final : public Carrier {
 public:
  explicit UcxCarrier(const std::string& devices) {
    const std::string what = devices.empty() ? "start" : "start on " + devices;
    ucp_params_t wishes{};
    wishes.field_mask = UCP_PARAM_FIELD_FEATURES;
    wishes.features = UCP_FEATURE_TAG;
    ucp_context_h context = nullptr;
    check_ucx(ucp_init(&wishes, config_for(devices).get(), &context), what);
    context_.reset(context);

    ucp_worker_params_t threads{};
    threads.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    threads.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    check_ucx(ucp_worker_create(context, &threads, &worker), what);
    worker_.reset(worker);
  }

  std::string address() override {
    ucp_address_t* packed = nullptr;
    std::size_t bytes = 0;
    check_ucx(ucp_worker_get_address(worker_.get(), &packed, &bytes), "tell its address");
    std::string copy(reinterpret_cast<const char*>(packed), bytes);
    ucp_worker_release_address(worker_.get(), packed);
    return copy;
  }

  Ticket send(std::span<const std::byte> message, int to, const std::string& address, std::uint64_t tag,
              bool synchronous) override {
    const auto post = synchronous ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx;
    return ticket_of(post(endpoint(to, address), message.data(), message.size(), tag, &plain_), "send");
  }

  Ticket receive(std::span<std::byte> message, std::uint64_t tag) override {
    return ticket_of(ucp_tag_recv_nbx(worker_.get(), message.data(), message.size(), tag, whole_tag, &plain_),
                     "receive");
  }

  bool has_message(std::uint64_t tag) override {
    ucp_tag_recv_info_t found{};
    return ucp_tag_probe_nb(worker_.get(), tag, whole_tag, /*remove=*/0, &found) != nullptr;
  }

  bool progress() override { return ucp_worker_progress(worker_.get()) > 0; }

  bool has_finished(Ticket ticket) override {
    const ucs_status_t status = ucp_request_check_status(ticket);
    if (status == UCS_INPROGRESS) return false;
    ucp_request_free(ticket);
    check_ucx(status, "finish a transfer with another rank");
    return true;
  }

 private:
  ucp_ep_h endpoint(int rank, const std::string& address) {
    ucp_ep_h& known = endpoints_[rank];
    if (known != nullptr) return known;
    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    // Without a handler, UCX aborts the process when the peer has died. With one, the transfers fail.
    peer.err_handler.cb = [](void*, ucp_ep_h, ucs_status_t) {};
    peer.address = reinterpret_cast<const ucp_address_t*>(address.data());
    check_ucx(ucp_ep_create(worker_.get(), &peer, &known), "reach rank " + std::to_string(rank));
    return known;
  }

  std::unique_ptr<ucp_context, decltype(&ucp_cleanup)> context_{nullptr, ucp_cleanup};
  std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_{nullptr, ucp_worker_destroy};
  std::map<int, ucp_ep_h> endpoints_;
  ucp_request_param_t plain_{};
};

}  // namespace
}  // namespace meshckpt::internal

meshckpt::internal::Carrier* meshckpt_open_carrier(const char* devices) {
  return new meshckpt::internal::UcxCarrier(devices);
}
