# A job for the fleet repository's .gitlab-ci.yml: posts the plan on each merge request.
# It needs no cluster credentials. Set the variables GITSYNC_IMAGE (built from config/Dockerfile) and
# PLAN_TOKEN (a project access token with the api scope).
plan:
  image: {name: $GITSYNC_IMAGE, entrypoint: [""]}
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables: {GIT_DEPTH: "0"}
  script:
    - git config --global safe.directory "$CI_PROJECT_DIR"
    - gitsync validate
    - gitsync plan --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA" -o markdown > /tmp/plan.md || code=$?
    - |
      python - <<'PYTHON'
      import os, urllib3
      url = "{CI_API_V4_URL}/projects/{CI_PROJECT_ID}/merge_requests/{CI_MERGE_REQUEST_IID}/notes"
      answer = urllib3.request(
          "POST",
          url.format_map(os.environ),
          json={"body": open("/tmp/plan.md").read()},
          headers={"PRIVATE-TOKEN": os.environ["PLAN_TOKEN"]},
      )
      assert answer.status == 201, answer.data
      PYTHON
    - exit "${code:-0}"
