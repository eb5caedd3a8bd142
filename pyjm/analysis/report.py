"""One printer for every summary, as text and as HTML."""

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

_WIDTH = 100


@dataclass(frozen=True)
class Section:
    title: str = ""
    lines: Sequence[str] = ()
    table: pd.DataFrame | None = None  # of text


class Report:
    """A summary that prints in a terminal and renders in a notebook."""

    def sections(self) -> list[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(map(_as_text, self.sections()))

    def _repr_html_(self) -> str:
        # Jupyter would typeset $x$ in a user's text unless told not to.
        body = "".join(map(_as_html, self.sections()))
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _as_text(section: Section) -> str:
    parts = [section.title] if section.title else []
    for line in section.lines:
        indent = " " * (len(line) - len(line.lstrip()) + 2)
        parts += textwrap.wrap(line, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    if section.table is not None and len(section.table):
        with pd.option_context("display.max_colwidth", None):
            parts += [line.rstrip() for line in section.table.to_string().splitlines()]
    return "\n".join(parts)


def _as_html(section: Section) -> str:
    parts = [f"<h4>{html.escape(section.title)}</h4>"] if section.title else []
    if section.lines:
        text = html.escape("\n".join(section.lines))
        parts.append(f'<p style="white-space: pre-wrap">{text}</p>')
    if section.table is not None and len(section.table):
        parts.append(section.table.to_html(border=0, escape=True))
    return "".join(parts)


def number(value: float, error: float | None = None) -> str:
    """Four decimals, unless that would hide the value or, if it has one, its error."""
    size = abs(value if error is None else error)
    if np.isnan(value):
        return ""
    return f"{value:.4f}" if abs(value) < 1e6 and (size >= 1e-3 or size == 0) else f"{value:.3e}"


def with_interval(estimate: float, lower: float, upper: float) -> str:
    """To two digits of the interval's width or, for a very wide one, three of each number."""
    width = upper - lower
    style = f".{1 - int(np.floor(np.log10(width)))}f" if 1e-7 < width < 10 else ".3g"
    return f"{estimate:{style}} ({lower:{style}}, {upper:{style}})"


def p_value(p: float) -> str:
    return "<2e-16" if p < 2e-16 else f"{p:.3g}"


def reference_lines(levels: dict[str, str]) -> list[str]:
    pairs = ", ".join(f"{name} = {level}" for name, level in levels.items())
    return [f"Reference levels: {pairs}"] if levels else []
