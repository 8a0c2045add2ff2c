labels: {env: prod}
vars: {domain: example.com}
