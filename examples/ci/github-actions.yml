# .github/workflows/plan.yml in the fleet repository: posts the plan on each pull request.
# It needs no cluster credentials. Set the variable GITSYNC_SOURCE to the Git URL of gitsync.
name: plan
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: azure/setup-helm@v4
      - run: pipx install "git+$SOURCE"
        env: {SOURCE: "${{ vars.GITSYNC_SOURCE }}"}
      - run: gitsync validate
      - run: gitsync plan --base "origin/$GITHUB_BASE_REF" -o markdown | tee "$RUNNER_TEMP/plan.md" >> "$GITHUB_STEP_SUMMARY"
        shell: bash # with pipefail, so that an error or a hold fails the check
        id: plan
        if: ${{ !cancelled() }}
      # A pull request from a fork gets a read-only token; its plan is in the job's summary.
      - run: gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/plan.md" --edit-last --create-if-none
        if: ${{ !cancelled() && !github.event.pull_request.head.repo.fork }}
        env: {GH_TOKEN: "${{ github.token }}", NUMBER: "${{ github.event.number }}"}
