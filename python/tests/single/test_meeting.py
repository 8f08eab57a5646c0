"""How ranks that MPI did not start find each other. Threads stand in for the ranks, and a dict for their store."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import meshckpt
from checks import fails
from meshckpt._frameworks import Job
from meshckpt._ranks import interfaces, over_ucx
from meshckpt._ranks.meeting import meeting

RANKS = 5


def on_all(store, tell, late=()):
    def rank_of_job(rank):
        time.sleep(0.05 if rank in late else 0)
        with meeting(Job("a double", rank, RANKS, store, store.__setitem__, store.get, lambda: None), 60) as ranks:
            try:
                return [ranks.exchange(lambda: tell(rank), lambda told: told[::-1]) for _ in range(2)]
            except meshckpt.Error as error:
                return str(error)

    with ThreadPoolExecutor(RANKS) as threads:
        return list(threads.map(rank_of_job, range(RANKS)))


@pytest.mark.parametrize("late", [[0], [1, 2, 3, 4]])
def test_the_keys_of_an_earlier_attempt_mislead_no_rank(late):
    store = {}
    on_all(store, lambda rank: "stale")
    assert on_all(store, lambda rank: rank, late) == [[rank, rank] for rank in reversed(range(RANKS))]


def test_all_ranks_raise_the_error_of_the_lowest_that_fails():
    expected = "cannot make a mesh: IndexError: list index out of range (on rank 3)"
    assert on_all({}, lambda rank: [0, 1, 2][rank]) == [expected] * RANKS


def test_a_long_wait_says_for_whom(monkeypatch, caplog):
    monkeypatch.setattr(meshckpt._ranks.meeting, "_SECONDS_BEFORE_WARNING", 0)
    on_all({}, lambda rank: rank, late=[3])
    assert "still waiting for rank 3" in caplog.text


def test_a_store_that_fails_is_named():
    def put(key, text):
        raise RuntimeError("connection reset")

    with fails("communication", "a double", "connection reset"):
        meeting(Job("a double", 0, 2, put, put, {}.get, lambda: None), 60).__enter__()


def test_the_host_of_the_store_listens_towards_the_others_and_not_on_loopback():
    hosts = [("a", "127.0.0.1"), ("b", "192.0.2.2"), ("a", "127.0.0.1"), ("c", "192.0.2.3")]
    plans = over_ucx._plans([{"host": host, "memory": host, "address": address} for host, address in hosts])
    assert [it["route_to"] for it in plans] == ["192.0.2.2", "192.0.2.2", "192.0.2.2", "192.0.2.3"]
    assert [(it["needs_network"], it["lowest_rank_on_host"]) for it in plans] == [(True, it) for it in (0, 1, 0, 3)]


@pytest.mark.parametrize(
    ("settings", "devices"),
    [
        ({}, "eth10"),
        ({"NCCL_SOCKET_IFNAME": "ib,bond"}, "ib0"),
        ({"NCCL_SOCKET_IFNAME": "=eth1"}, "eth1"),
        ({"NCCL_SOCKET_IFNAME": "^docker,eth"}, "ib0"),
        ({"NCCL_SOCKET_IFNAME": "ib", "GLOO_SOCKET_IFNAME": "eth1,eth10"}, "eth1,eth10"),
        ({"GLOO_SOCKET_IFNAME": "eth1", "UCX_NET_DEVICES": "mlx5_0:1"}, "mlx5_0:1"),
        ({"NCCL_SOCKET_IFNAME": "hsn"}, None),
    ],
)
def test_a_rank_listens_where_the_settings_of_the_job_say(monkeypatch, settings, devices):
    pretended = [(name, f"192.0.2.{at}") for at, name in enumerate(["lo", "docker0", "eth10", "eth1", "ib0"])]
    monkeypatch.setattr(meshckpt._core, "network_interfaces", lambda: pretended)
    for variable in ("UCX_NET_DEVICES", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(variable, settings.get(variable, ""))
    if devices:
        assert interfaces.devices_for("192.0.2.2") == devices
    else:
        with fails("invalid_argument", "NCCL_SOCKET_IFNAME=hsn", "UCX_NET_DEVICES"):
            interfaces.devices_for("192.0.2.2")
