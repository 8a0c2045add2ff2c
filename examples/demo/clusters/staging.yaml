labels: {env: staging}
vars: {domain: staging.example.com}
