title: Dynamic attention, tested
author: The dynattn-lite authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", ".*/**", "_build", "runs"]

parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath, linkify, substitution]

execute:
  execute_notebooks: "off" # dynattn run executes them

# The repository's address and the Colab buttons come from DYNATTN_REPOSITORY: see book/sitetools/repository.py.
sphinx:
  recursive_update: true
  local_extensions:
    sitetools.repository: book
  config:
    # In full, to leave out Jupyter Book's sphinx_thebe: the book has no use for it, and it puts its
    # script on each page twice, which is an error.
    extensions:
      - jupyter_book
      - myst_nb
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinx.ext.autodoc
      - sphinx.ext.mathjax
      - sphinx.ext.napoleon
      - sphinx-mathjax-offline
      - sphinxcontrib.bibtex
      - sitetools.archive
      - sitetools.downloads
      - sitetools.playground
      - sitetools.repository
      - sitetools.results
      - sitetools.search
    autodoc_member_order: bysource
    autodoc_typehints: description
    autodoc_typehints_description_target: documented
    python_use_unqualified_type_names: true
    napoleon_use_ivar: true
    bibtex_bibfiles: [book/references.bib]
    bibtex_reference_style: author_year
    copybutton_prompt_text: ">>> |\\.\\.\\. "
    copybutton_prompt_is_regexp: true
    myst_heading_anchors: 2
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    nb_merge_streams: true # or a loop of prints would show as one box a line
    nb_render_markdown_format: myst # or a link in a computed sentence would lead to the source file
    html_scaled_image_link: false # book.js enlarges figures
    html_static_path: [book/static]
    html_css_files: [book.css, results.css]
    html_js_files: [book.js]
    html_theme_options:
      navbar_persistent: []
