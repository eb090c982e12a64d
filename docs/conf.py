"""Build the manual with: python -m sphinx -W docs docs/_build"""

import json
import re

import smurfpy

project = "smurfpy"
release = smurfpy.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
source_suffix = {".md": "markdown", ".ipynb": "markdown"}
exclude_patterns = ["_build", ".ipynb_checkpoints"]
default_role = "code"
myst_heading_anchors = 3

autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
autosummary_generate = False
numpydoc_show_class_members = False

html_show_copyright = False
html_theme_options = {"page_width": "1180px", "sidebar_width": "250px"}


def notebook_as_markdown(app, name, source):
    """Show a notebook's cells as a page. It is stored without outputs, and the tests run it."""
    if app.env.doc2path(name).suffix != ".ipynb":
        return
    blocks = []
    for cell in json.loads(source[0])["cells"]:
        text = "".join(cell["source"])
        blocks.append(f"```python\n{text}\n```" if cell["cell_type"] == "code" else text)
    blocks.insert(1, f"{{download}}`Download the notebook <{name}.ipynb>` to run it.")
    source[0] = "\n\n".join(blocks)


def escape_bars(app, what, name, obj, options, lines):
    """In a docstring |b| is an absolute value, not a substitution."""
    lines[:] = [re.sub(r"(``.*?``)|\|", lambda found: found[1] or r"\|", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", escape_bars)
    app.connect("source-read", notebook_as_markdown)
