"""`Error`, and how Python's exceptions travel through the C++ library and back."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NoReturn

from ._wording import in_pythons_words

ErrorCode = Literal[
    "invalid_argument",
    "mismatch",
    "not_found",
    "already_exists",
    "corrupt",
    "unsupported",
    "permission_denied",
    "no_space",
    "io",
    "out_of_memory",
    "communication",
    "device",
    "callback",
    "conflict",
    "internal",
]


class Error(Exception):
    """What every call raises. A collective call raises equal errors on all ranks.

    `subject` is the entry or file concerned, `rank` the lowest rank that met the failure (None if it belongs to no one
    rank), and `action` what was being done. Where the caller's own code raised, that exception is the `__cause__`.
    """

    __module__ = "meshckpt"

    def __init__(
        self, code: ErrorCode, cause: str, subject: str = "", rank: int | None = None, action: str = ""
    ) -> None:
        super().__init__(code, cause, subject, rank, action)
        self.code = code
        self.cause = cause
        self.subject = subject
        self.rank = rank
        self.action = action

    def __str__(self) -> str:
        headline, newline, details = self.cause.partition("\n")
        subject = "" if self.action.endswith(f" {self.subject}") else self.subject
        text = ": ".join(part for part in (self.action and f"cannot {self.action}", subject, headline) if part)
        return text + ("" if self.rank is None else f" (on rank {self.rank})") + newline + details


def as_error(raised: BaseException, subject: str = "") -> Error:
    if isinstance(raised, Error):
        error = Error(raised.code, raised.cause, raised.subject or subject, raised.rank, raised.action)
        error.__cause__ = raised.__cause__
        return error
    code: ErrorCode = "out_of_memory" if isinstance(raised, MemoryError) else "callback"
    error = Error(code, f"{type(raised).__name__}: {raised}".removesuffix(": "), subject)
    error.__cause__ = raised
    return error


@contextmanager
def concerning(subject: str) -> Iterator[None]:
    """Makes what the block raises an `Error` about `subject`, unless it has a subject already."""
    try:
        yield
    except Exception as raised:
        raise_concerning(subject, raised)


def raise_concerning(subject: str, raised: Exception) -> NoReturn:
    if isinstance(raised, Error) and raised.subject:
        raise raised
    error = as_error(raised, subject)
    raise error from error.__cause__


_last_raised = threading.local()


def to_native(raised: BaseException) -> tuple[str, str, str]:
    """Called by the extension when a callback raises. Remembers the exception until the library has agreed on it."""
    error = _last_raised.error = as_error(raised)
    return error.code, _encodable(error.cause), _encodable(error.subject)


def from_native(code: ErrorCode, cause: str, subject: str, rank: int, action: str) -> BaseException:
    """Called by the extension for the exception to raise. Ctrl-C and `sys.exit` come back as themselves."""
    error = Error(
        code, cause if code == "callback" else in_pythons_words(cause), subject, None if rank < 0 else rank, action
    )
    sent: Error | None = vars(_last_raised).pop("error", None)
    if sent is None:
        return error
    if sent.__cause__ is not None and not isinstance(sent.__cause__, Exception):
        return sent.__cause__
    if sent.action and sent.cause == cause:  # all ranks had agreed on it within the callback, and know whose it is
        return sent
    if _encodable(sent.cause) in cause:
        error.__cause__ = sent.__cause__
    return error


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
