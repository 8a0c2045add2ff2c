selector: env in (staging, prod)
rollout:
  - {selector: env=staging, soak: 1h}
releases:
  - name: kyverno
    namespace: kyverno
    chart: {repo: "https://kyverno.github.io/kyverno", name: kyverno, version: 3.x}
    drift: warn # Kyverno edits some of its own objects
