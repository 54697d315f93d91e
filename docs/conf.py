import sklearn_xai

project = "sklearn_xai"
release = sklearn_xai.__version__
extensions = ["sphinx.ext.autodoc", "numpydoc", "myst_parser"]
exclude_patterns = ["_build"]
html_theme = "furo"
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator,_MetadataRequester,_SetOutputMixin,DataFrame",
    "exclude-members": ",".join(
        f"set_{method}_request" for method in ("fit", "score", "transform", "predict")
    ),
}
numpydoc_show_class_members = False
