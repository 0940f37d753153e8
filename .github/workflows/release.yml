name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  archive:
    strategy:
      matrix:
        # The oldest that are offered, since a binary needs at least the glibc that it was built with.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: "22" }
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: infra/deploy/package
      - name: Check that the tag is the program's version
        run: test "v$(target/release/flamelake --version | cut -d' ' -f2)" = "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with: { name: "${{ matrix.runner }}", path: dist }

  image:
    needs: archive
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - name: Build and push
        env:
          TOKEN: ${{ github.token }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker build --file infra/deploy/Dockerfile --tag "$image" .
          docker run --rm "$image" flamelake --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"

  publish:
    needs: image
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: { path: dist, merge-multiple: true }
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --notes "CHANGELOG.md has the changes, and the steps for an upgrade."
