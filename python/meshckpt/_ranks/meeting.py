"""The processes of a job tell each other things through its framework's store."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .. import _core, _log
from .._errors import Error, as_error
from .._frameworks import Job

_ACTION = "make a mesh"
_SECONDS_BEFORE_WARNING = 60.0
_INVITATION = "meshckpt/invitation"


class Meeting:
    """A store may hold the keys of an earlier attempt at the job. So rank 0 puts up a new invitation, under which the
    others write, and answers each under a word which that rank has just made up."""

    def __init__(self, job: Job, deadline: _core.Deadline) -> None:
        self._job = job
        self._deadline = deadline
        self._own_word = secrets.token_hex(8)
        self._rounds = 0
        if job.rank == 0:
            job.put(_INVITATION, self._own_word)

    def exchange(self, tell: Callable[[], Any], answer: Callable[[list[Any]], Sequence[Any]]) -> Any:
        """Collective. Rank 0 makes an answer for each rank from what all tell, and each gets its own. Both are JSON.

        If `tell` raises on any rank, all raise the same error.
        """
        self._rounds += 1
        self._deadline.enter(f"{_ACTION}: wait for the other ranks to come")
        try:
            mine = {"told": tell()}
        except Exception as raised:
            error = as_error(raised)
            mine = {"error": [error.code, error.cause, error.subject, self._job.rank, _ACTION]}
        mine["word"] = self._own_word
        reply = self._answer_all(mine, answer) if self._job.rank == 0 else self._ask(mine)
        if "error" in reply:
            raise Error(*reply["error"])
        return reply["answer"]

    def _answer_all(self, mine: dict[str, Any], answer: Callable[[list[Any]], Sequence[Any]]) -> dict[str, Any]:
        heard = [mine]
        for rank in range(1, self._job.size):
            self._deadline.enter(f"{_ACTION}: wait for rank {rank} to come")
            key = self._key(self._own_word, rank)
            heard.append(json.loads(next(text for _ in _polls(f"rank {rank}") if (text := self._job.get(key)))))
        failed = next((it for it in heard if "error" in it), None)
        replies = [failed] * len(heard) if failed else [{"answer": it} for it in answer([it["told"] for it in heard])]
        for theirs, reply in zip(heard[1:], replies[1:], strict=True):
            self._job.put(self._key(theirs["word"], "reply"), json.dumps(reply))
        return replies[0]

    def _ask(self, mine: dict[str, Any]) -> dict[str, Any]:
        answered = None
        polls = _polls("rank 0 or another rank")
        while True:
            next(polls)
            # In this order, since rank 0 may put up the next meeting's invitation as soon as it has replied.
            invitation = self._job.get(_INVITATION)
            if reply := self._job.get(self._key(self._own_word, "reply")):
                return json.loads(reply)
            if invitation and invitation != answered:
                self._job.put(self._key(invitation, self._job.rank), json.dumps(mine))
                answered = invitation

    def _key(self, word: str, name: int | str) -> str:
        return f"meshckpt/{word}/{self._rounds}/{name}"


@contextmanager
def meeting(job: Job, seconds: float) -> Iterator[Meeting]:
    """All of the block is under the deadline."""
    deadline = _core.Deadline(seconds, job.rank)
    try:
        yield Meeting(job, deadline)
    except RuntimeError as raised:
        raise Error("communication", f"the store of {job.framework} failed: {raised}", action=_ACTION) from raised
    finally:
        deadline.enter("")


def _polls(awaited: str) -> Iterator[None]:
    """Ever slower, since all ranks that wait ask one server."""
    began, has_warned = time.monotonic(), False
    while True:
        yield
        waited = time.monotonic() - began
        if waited > _SECONDS_BEFORE_WARNING and not has_warned:
            has_warned = True
            advice = 'All ranks must make the call. A process that is meant to work alone takes Mesh(comm="self")'
            _log.emit("warning", f"still waiting for {awaited}. {advice}", {})
        time.sleep(min(0.001 + waited / 8, 1.0))
