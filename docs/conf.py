from cyclecheck import __version__

project = "cyclecheck"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 2
autodoc_member_order = "bysource"
autodoc_typehints = "none"
html_theme = "furo"
html_show_copyright = False
