"""Run the vignettes, and write each as a Markdown page with its output and figures."""

import contextlib
import io
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

FOLDER = Path(__file__).parent
CELL = re.compile(r"^# %%(.*)\n", re.MULTILINE)


def render(script, folder=FOLDER):
    """``script`` is in Jupytext's percent format."""
    _, *pieces = CELL.split(script.read_text(encoding="utf-8"))
    parts, names, figures = [], {}, 0
    for kind, cell in zip(pieces[::2], pieces[1::2], strict=True):
        if "markdown" in kind:
            parts.append(re.sub(r"^# ?", "", cell, flags=re.MULTILINE).strip())
            continue
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(cell, script.name, "exec"), names)
        parts.append(f"```python\n{cell.strip()}\n```")
        if output.getvalue():
            parts.append(f"```text\n{output.getvalue().rstrip()}\n```")
        for number in plt.get_fignums():
            figures += 1
            path = f"figures/{script.stem}-{figures}.png"
            (folder / path).parent.mkdir(exist_ok=True)
            plt.figure(number).savefig(folder / path, dpi=90)
            parts.append(f"![The figure that the code above draws]({path})")
        plt.close("all")
    parts.append(f"*`make vignettes` writes this page from [{script.name}]({script.name}).*\n")
    (folder / f"{script.stem}.md").write_text("\n\n".join(parts), encoding="utf-8")


def scripts():
    return [path for path in sorted(FOLDER.glob("*.py")) if CELL.match(path.read_text("utf-8"))]


if __name__ == "__main__":
    for script in map(Path, sys.argv[1:] or scripts()):
        render(script)
