"""The library's messages name things as C++ does. Here they get Python's names, and advice that suits Python."""

from __future__ import annotations

import re

FIXED_FEEDS = "to change the number of ranks, keep the number of feeds, and give each rank a list of them"

_REWRITES = (
    (r"\bDeviceOptions::transport is (\w+)", r'Mesh has transport="\1"'),
    (r"\bDeviceOptions::", "Mesh's "),
    (r"\bReaders::(\w+)", r'readers="\1"'),
    (r"\b(Mesh|TableStacking|Tensor)::", r"\1."),
    (r"\bbackground = true", "background=True"),
    (r"\bbackground = false", "background=False"),
    (r"\badd_per_rank \(in Python, PerRank\)", "PerRank"),
    (r"validate up to dtype", 'pass validation="exact_up_to_dtype"'),
    (r"set per_rank to skip or read_all", 'pass per_rank="skip" or per_rank="read_all"'),
    (
        r"(nothing is stored for feed -?\d+)  \(to start it afresh, list it in may_be_missing\)",
        rf"\1  ({FIXED_FEEDS}; may_be_missing suits only a feed with data of its own)",
    ),
    (r"(stored for feed -?\d+, which no rank claims)$", rf"\1  ({FIXED_FEEDS})"),
    (r"""(unknown axis ".*": the mesh is ranks=\d+)$""", r"\1, the default one: mesh= was left out, or names no axes"),
)


def in_pythons_words(message: str) -> str:
    """A message that has been through it already stays as it is."""
    for pattern, replacement in _REWRITES:
        message = re.sub(pattern, replacement, message, flags=re.MULTILINE)
    return message
