# Copy this to .github/workflows/can-i-merge.yaml, and set the repository's variable
# KUBE_DISCOVERY_PROXY_SOURCE to where pip finds this program, such as git+https://HOST/PATH@v0.5.0.
# GitHub's runners have helm and kustomize. This has not run on GitHub itself.
name: Can I merge this?
on: pull_request
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: can-i-merge-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  judge:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Install
        # Outside the checkout, where the pull request can plant no module.
        working-directory: ${{ runner.temp }}
        env:
          SOURCE: ${{ vars.KUBE_DISCOVERY_PROXY_SOURCE }}
        run: pipx install "$SOURCE"
      - name: Judge
        env:
          BASE: origin/${{ github.base_ref }}
        run: |
          comment="$RUNNER_TEMP/comment.md"
          code=0
          kube-discovery-proxy scan --base "$BASE" -o markdown > "$comment" || code=$?
          if [ ! -s "$comment" ]; then
            echo "Cannot tell whether to merge: the check failed. Its log has the cause." > "$comment"
          fi
          cat "$comment" >> "$GITHUB_STEP_SUMMARY"
          exit "$code"
      - name: Comment
        # The token of a fork's pull request may not write. The job's summary has the answer then.
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          mark='<!-- kube-discovery-proxy -->'
          body="$RUNNER_TEMP/body.md"
          { cat "$RUNNER_TEMP/comment.md"; printf '\n%s\n' "$mark"; } > "$body"
          issues="repos/$GITHUB_REPOSITORY/issues"
          ours=".[] | select(.user.login == \"github-actions[bot]\" and (.body | contains(\"$mark\"))) | .id"
          ids=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours")
          if [ -n "$ids" ]; then
            gh api --silent --method PATCH "$issues/comments/${ids%%[!0-9]*}" --field "body=@$body"
          else
            gh api --silent --method POST "$issues/$NUMBER/comments" --field "body=@$body"
          fi
