"""Sphinx builds the site from the Markdown pages where they lie. The README is its front page."""

import re

project = html_title = "pyjm"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "vignettes/*.md", "data/README.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_param = False  # which would repeat the text of arguments that are described together
napoleon_use_ivar = True
html_theme = "furo"
html_show_copyright = False


def _add_contents(app, name, source):
    """The sidebar has a part for each of the README's lists of pages."""
    if name == root_doc:
        for caption, row in re.findall(r"^\| \*\*(.+?)\*\* \|(.*)", source[0], re.MULTILINE):
            pages = "\n".join(re.findall(r"\(([\w/-]+)\.md\)", row))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{pages}\n```\n"


def _link_pages(app, what, name, obj, options, lines):
    """A docstring names a page by its file."""
    lines[:] = [re.sub(r"(docs/[\w-]+)\.md", r":doc:`/\1`", line) for line in lines]


def _add_index(app, error):
    if not error:
        (app.outdir / "index.html").write_bytes((app.outdir / f"{root_doc}.html").read_bytes())


def setup(app):
    app.connect("source-read", _add_contents)
    app.connect("autodoc-process-docstring", _link_pages)
    app.connect("build-finished", _add_index)
