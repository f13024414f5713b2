# Build it from the repository's Dockerfile, and push it to your registry.
image: ""

# What short links begin with, like https://s.example.
baseUrl: ""

# The name of a Secret with CAROM_ADMIN_KEY and CAROM_EDGE_TOKEN. The control planes get all its entries, so it is also the
# place for CAROM_STORE and other settings with a password. The edges get only the token.
secret: carom

control:
  # More than one needs CAROM_STORE in the Secret, and sharedStore here.
  replicas: 1
  sharedStore: false
  storage: 10Gi
  # Further settings, like CAROM_DASHBOARD_PATH: /admin.
  env: {}
  resources: {}

edge:
  replicas: 2
  threads: 2
  # How long a stopping edge goes on serving, while it is taken out of its Service.
  drainDelaySeconds: 10
  serviceType: ClusterIP
  env: {}
  resources:
    requests:
      cpu: 500m
      memory: 256Mi
  autoscaling:
    enabled: false
    maxReplicas: 10
    cpuPercent: 60
