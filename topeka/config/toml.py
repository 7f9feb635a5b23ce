"""Formatting keys and values as single lines of TOML."""

from collections.abc import Mapping
from typing import Any

lazy import tomlkit
lazy from tomlkit.items import Item


def format_toml_value(value: Any) -> str:
    """Format `value` as TOML on a single line."""
    return _build_inline_item(value).as_string()


def format_toml_setting(key: str, value: Any) -> str:
    """Format a TOML `key = value` line, with the key quoted if necessary."""
    return f"{format_toml_key(key)} = {format_toml_value(value)}"


def format_toml_key(key: str) -> str:
    """Format `key` as a TOML key, quoted if necessary."""
    return tomlkit.key(key).as_string()


def _build_inline_item(value: Any) -> Item:
    """Convert `value` to a tomlkit item, with inline tables, and integers for integral floats."""
    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        items = [_build_inline_item(entry) for entry in value.values()]
        table.update(zip(value, items, strict=True))
        if items:  # a space inside each brace, as in the manual
            items[0].trivia.indent = items[-1].trivia.trail = " "
        return table
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_build_inline_item, value))
        return array
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    item: Item = tomlkit.item(value)
    return item
