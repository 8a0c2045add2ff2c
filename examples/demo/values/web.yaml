image: example/web:1.0
replicas: 1
