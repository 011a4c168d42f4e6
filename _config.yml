title: Dynamic attention, tested
author: The dynattn-lite authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", ".*/**", "_build", "runs"]

execute:
  execute_notebooks: "off" # dynattn run executes them

sphinx:
  recursive_update: true
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon]
  config:
    autodoc_member_order: bysource
    autodoc_typehints: none
    html_static_path: [book/static]
    html_css_files: [book.css]
    html_theme_options:
      navbar_persistent: []
