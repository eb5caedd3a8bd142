"""The manual's examples and the vignettes run, also from an installed copy, and its site builds."""

import re
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpyro.infer
import pytest

import pyjm
from pyjm.inference import sampler
from pyjm.model.families import FAMILIES

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
RENDERER = runpy.run_path(str(ROOT / "vignettes" / "render.py"))


def test_the_demo_is_the_readmes_example():
    assert (ROOT / "vignettes" / "demo.py").read_text(encoding="utf-8").endswith(EXAMPLE)


def with_less_of_the_fetal_study(name, load=pyjm.load_data):
    return load(name).query("id <= 150") if "fetal" in name else load(name)


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore::pyjm.ConvergenceWarning", "ignore:.*Pareto k", "ignore:FL has")
@pytest.mark.filterwarnings("error::pyjm.DataWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)],
    ids=lambda page: page.stem,
)
def test_a_pages_examples_run(page, fit2, mixed2, cox, pbc2, pbc2_id, tmp_path, monkeypatch):
    """Each goes on from the README's. To save time, chains and the fetal study are cut short."""
    sample, MCMC, families = sampler.sample, numpyro.infer.MCMC, dict(FAMILIES)
    monkeypatch.setattr(
        sampler, "sample", lambda m, s: sample(m, replace(s, chains=2, warmup=20, draws=15))
    )
    monkeypatch.setattr(
        numpyro.infer, "MCMC", lambda kernel, **_: MCMC(kernel, num_warmup=2, num_samples=2)
    )
    monkeypatch.setattr(pyjm, "load_data", with_less_of_the_fetal_study)
    monkeypatch.chdir(tmp_path)
    names = dict(pyjm=pyjm, pbc2=pbc2, pbc2_id=pbc2_id, mixed=mixed2, cox=cox, fit=fit2)  # noqa: C408
    try:
        for example in examples(page):
            exec(compile(example, page.name, "exec"), names)
    finally:
        plt.close("all")
        for name in FAMILIES.keys() - families.keys():
            del FAMILIES[name]


def test_the_readme_shows_its_examples_result(fit2):
    rows = re.search(r"```text\n.*?\n(.*?)```", README, re.DOTALL)[1].splitlines()
    table = fit2.summary().survival
    assert [row.split()[0] for row in rows] == list(table.index)
    for row, (_, found) in zip(rows, table.iterrows(), strict=True):
        assert float(row.split()[1]) == pytest.approx(found.PostMean, abs=4 * 2**0.5 * found.StErr)


def test_the_site_builds_with_every_public_name(tmp_path):
    options = ["--quiet", "--fail-on-warning", "--conf-dir", "docs", ".", tmp_path]
    subprocess.run([sys.executable, "-m", "sphinx", *options], cwd=ROOT, check=True)
    reference = (tmp_path / "docs" / "api.html").read_text("utf-8")
    for name in pyjm.__all__:
        assert f'id="pyjm.{name}"' in reference
        if name.endswith("Fit"):
            for method in (m for m in dir(getattr(pyjm, name)) if not m.startswith("_")):
                assert f'id="pyjm.{name}.{method}"' in reference
    assert "mv_joint_model_bayes" in (tmp_path / "index.html").read_text("utf-8")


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
