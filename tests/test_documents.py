"""The README's example and the vignettes run, also from an installed copy."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
RENDERER = runpy.run_path(str(ROOT / "vignettes" / "render.py"))


def test_the_demo_is_the_readmes_example():
    assert (ROOT / "vignettes" / "demo.py").read_text(encoding="utf-8").endswith(EXAMPLE)


def test_links_lead_somewhere():
    pages = [
        page
        for folder in (".", "docs", "data", "vignettes")
        for page in (ROOT / folder).glob("*.md")
    ]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\(([^):]+)\)", page.read_text("utf-8"))
    ]
    assert len(links) > 20
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name}: {link}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [h.lower().replace(" ", "-") for h in headings], f"{page.name}: {link}"


@pytest.mark.slow
@pytest.mark.parametrize("script", RENDERER["scripts"](), ids=lambda path: path.stem)
def test_a_vignette_runs_and_every_fit_converges(script, tmp_path):
    RENDERER["render"](script, tmp_path)  # a ConvergenceWarning is an error here
    assert "```text" in (tmp_path / f"{script.stem}.md").read_text(encoding="utf-8")
    assert list(tmp_path.glob("figures/*.png"))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_readmes_example(source, tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run(sys.executable, "-m", "venv", "environment")
    python = tmp_path / "environment" / "bin" / "python"
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(python, "-m", "pip", "install", package)
    output = run(python, "-c", EXAMPLE + "print(pyjm.__file__)")
    assert "converged: yes" in output
    assert str(tmp_path) in output
