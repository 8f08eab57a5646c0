"""What storing a torch optimizer (torch/_optimizer.py) shares with the formats, which run without torch."""

from __future__ import annotations

from typing import Any

BARE = "optimizer"
"""Stands for the device in the note on a bare state dict."""
POSITION = "param_group"
"""Among a parameter's stored settings, the position of its group."""
_MEMBERS = ("params", "param_names")


def members_of(group: dict[str, Any]) -> dict[str, Any]:
    return {key: group[key] for key in _MEMBERS if key in group}


def settings_of(group: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in _MEMBERS}


def without_wrappers(key: Any) -> Any:
    return key.replace("_orig_mod.", "") if isinstance(key, str) else key
