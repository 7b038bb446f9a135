# Builds and tests every package for a version's tag, and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  packages:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: make test-packages
      - name: Attach them
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: build-packages
        run: |
          sha256sum ./*.deb ./*.tar.gz ./*.whl >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --notes-file ../CHANGELOG.md ./*.deb ./*.tar.gz ./*.whl SHA256SUMS
