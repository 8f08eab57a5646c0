import dataclasses
import io
import json
import logging
import sys
import time

import pytest

import meshckpt
from checks import fails, pattern
from meshckpt import Checkpointer

STATE = {"w": pattern((64, 16))}


def test_the_report_says_what_was_used_and_who_was_slowest(tmp_path, monkeypatch):
    monkeypatch.setenv("MESHCKPT_BLOCK_BYTES", "4KiB")
    monkeypatch.setenv("MESHCKPT_DEADLINE", "2h")
    mesh = meshckpt.Mesh()
    report = meshckpt.save(tmp_path / "c", STATE, mesh=mesh)
    assert report.settings["block_bytes"] == ("4KiB", "MESHCKPT_BLOCK_BYTES asks for it")
    assert (mesh.settings["deadline"].value, meshckpt.Mesh(deadline=60).settings["deadline"].value) == ("7200s", "60s")
    assert (report.slowest["write"].seconds, report.slowest["write"].rank) == (report.phase_seconds["write"], 0)
    assert json.loads(json.dumps(dataclasses.asdict(report)))["slowest"]["write"][2] == report.slowest["write"].host
    monkeypatch.setenv("MESHCKPT_WRITER", "fast")
    with fails("invalid_argument", "MESHCKPT_WRITER='fast'"):
        meshckpt.Mesh()


def test_log_records_have_fields(tmp_path, caplog):
    caplog.set_level(logging.INFO, "meshckpt")
    with Checkpointer(tmp_path / "100%", keep_last_n=1, background=False) as checkpointer:
        checkpointer.save(1, STATE)
        checkpointer.save(2, STATE)
        checkpointer.restore(STATE)
    events = sorted((it.event, getattr(it, "step", None)) for it in caplog.records)
    assert events == [("deleted", 1), ("new_run", None), ("restored", 2), ("saved", 1), ("saved", 2)]
    last = caplog.records[-1]
    assert (last.bytes, last.tier, last.path) == (4096, "shared", str(checkpointer.path(2)))
    assert last.bytes_per_second == pytest.approx(4096 / last.seconds)
    assert last.getMessage().startswith(f"meshckpt: restored {last.path}")


def test_the_stall_includes_the_time_in_python(tmp_path):
    def slow_state():
        time.sleep(0.2)
        return STATE

    with Checkpointer(tmp_path) as checkpointer:
        checkpointer.save(1, slow_state)
    assert checkpointer.last_report().stall_seconds >= 0.2


def test_hooks_get_each_durable_step(tmp_path, caplog):
    seen = []

    def note(step, path):
        seen.append((step, path, meshckpt.verify(path).ok))
        raise OSError("no network")

    command = [sys.executable, "-c", "import sys; print(sys.argv[2], file=open(sys.argv[1], 'a'))", tmp_path / "told"]
    with Checkpointer(tmp_path / "a run", keep_last_n=1, on_durable=note, on_durable_command=command) as checkpointer:
        checkpointer.save(1, STATE)
        checkpointer.save(2, STATE)
    assert seen == [(step, checkpointer.path(step), True) for step in (1, 2)]
    assert (tmp_path / "told").read_text().splitlines() == [str(path) for _, path, _ in seen]
    assert caplog.text.count("no network") == 2


def test_a_hook_of_the_wrong_kind_is_refused(tmp_path):
    with fails("invalid_argument", "list of a program and its arguments"):
        Checkpointer(tmp_path, on_durable_command="./upload.sh --fast")
    with fails("invalid_argument", "it is a function"):
        Checkpointer(tmp_path, on_durable="./upload.sh")

    async def upload(step, path): ...

    with fails("invalid_argument", "nothing would await it"):
        Checkpointer(tmp_path, on_durable=upload)


def test_only_a_callback_that_names_the_jobs_total_gets_it(tmp_path):
    calls = []
    for callback, expected in [
        (lambda *all, **named: calls.append((*all, *named)), (4096, 4096)),
        (lambda done, total, label="mine": calls.append((done, total, label)), (4096, 4096, "mine")),
        (lambda done, total, job_bytes_total: calls.append((done, total, job_bytes_total)), (4096, 4096, 4096)),
    ]:
        meshckpt.save(tmp_path / "c", STATE, overwrite=True, progress=callback)
        assert calls[-1] == expected


def test_the_bar_writes_one_line_for_each_quick_call(tmp_path):
    output = io.StringIO()
    bar = meshckpt.ProgressBar("model", file=output)
    meshckpt.save(tmp_path / "c", STATE, progress=bar)
    meshckpt.restore(tmp_path / "c", STATE, progress=bar)
    meshckpt.verify(tmp_path / "c", progress=bar)
    bars = [line.split(",")[0] for line in output.getvalue().splitlines()]
    assert bars == 3 * [f"model [{'#' * 30}] 100% of 4.0 KiB"]


def test_the_bar_redraws_in_place_on_a_terminal():
    class TerminalDouble(io.StringIO):
        def isatty(self):
            return True

    output = TerminalDouble()
    bar = meshckpt.ProgressBar(file=output)
    bar(0, 10, 3 << 30)
    time.sleep(0.11)
    bar(5, 10, 3 << 30)
    assert output.getvalue().startswith(f"\rcheckpoint [{'#' * 15}{'-' * 15}]  50% of 3.0 GiB")
    assert "\n" not in output.getvalue()
