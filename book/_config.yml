title: jaxfluoro
author: The jaxfluoro contributors
copyright: "2027"
only_build_toc_files: true
execute:
  execute_notebooks: force
  timeout: 900
  stderr_output: remove
sphinx:
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon]
  local_extensions: {short_signatures: .}
  config:
    myst_heading_anchors: 3
    nb_merge_streams: true
    nb_execution_raise_on_error: true
    autodoc_member_order: bysource
    autodoc_default_options: {members: true}
    autodoc_preserve_defaults: true
    autodoc_inherit_docstrings: false
    default_role: code
    python_maximum_signature_line_length: 90
    napoleon_use_ivar: true
    # A shape such as "*batch 3" is not valid markup. The signatures show the shapes.
    napoleon_attr_annotations: false
