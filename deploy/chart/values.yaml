# The image that `make cluster-image` builds, wherever you have pushed it. Required.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret of yours whose entry `key` is the admin key, which gateways and nodes share. Without one the chart makes
# sandlot-api-key, and keeps it through upgrades. Set this if you use `helm template`, which makes a new key each time.
apiKeySecret: ""

# HOST/PATH in a registry, for the images, snapshots and trajectories that are to outlive their node.
tierRepository: ""

# Each pool is a DaemonSet and a Pool resource. Set `default: null` to drop this one.
pools:
  default:
    # The pool's machines. Default: those with the label sandlot-rl.github.io/pool=NAME.
    # A taint of that key is tolerated. No machine may be in two pools.
    nodeSelector: {}
    tolerations: []
    # The bounds of the desired node count. With maxNodes 0 there is no upper one, and no node is drained.
    minNodes: 1
    maxNodes: 0
    # The load that the nodes are sized for.
    targetPercent: 90
    # The most blank sandboxes that the forecast may keep ready on one node.
    maxWarm: 256
    # More flags of `sandlot serve`, after node.args.
    args: []

node:
  # The machine's directory for images, snapshots and sandboxes' disks, on ext4, XFS or btrfs.
  dataDir: /var/lib/sandlot
  # The cgroup that the node moves to, so that sandboxes outlive its pod. With "" they end with the pod.
  cgroup: /sandlot
  # More flags of `sandlot serve`, and additions to its container and pod: registry credentials, for example.
  args: []
  env: []
  volumeMounts: []
  volumes: []
  # These steer the scheduler. They bound nothing unless cgroup is "".
  resources:
    requests: {cpu: "1", memory: 1Gi}
  priorityClassName: ""
  podAnnotations: {}

gateway:
  replicas: 2
  # A Secret of type kubernetes.io/tls. With it, gateways serve HTTPS.
  tlsSecret: ""
  service:
    type: ClusterIP
    port: 7070
    annotations: {}
  # More flags of `sandlot gateway`, and additions to its container.
  args: []
  env: []
  resources:
    requests: {cpu: 500m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
