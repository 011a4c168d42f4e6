name: Book

on:
  push:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: book-${{ github.ref }}

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      CHROMIUM: google-chrome # the runner has it, and Ubuntu's chromium is a snap
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Test
        run: .ci/run
      - name: Build the committed chapters, and browse them
        env:
          DYNATTN_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
        run: |
          make playground
          .venv/bin/jupyter-book build . --warningiserror --quiet
          make browser-tests
      - uses: actions/upload-pages-artifact@v4
        with:
          path: _build/html
      - uses: actions/upload-artifact@v7
        with:
          name: colab
          path: _build/html/_sources/notebooks
          if-no-files-found: error

  colab:
    if: github.event_name != 'pull_request' && github.ref == format('refs/heads/{0}', github.event.repository.default_branch)
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: colab
          path: notebooks
      - name: Replace the branch that the Colab buttons open
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          git init --quiet --initial-branch colab
          git add notebooks
          git -c user.name=github-actions -c user.email= commit --quiet --message "Chapters for Colab, from $GITHUB_SHA"
          git push --force "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" colab

  deploy:
    needs: colab
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
