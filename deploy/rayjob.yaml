# One job on a cluster of its own, for `kubectl apply -f deploy/rayjob.yaml`. See docs/cluster.md.
# Needs KubeRay 1.6 or later. Fill in REGISTRY and BUCKET, and give the service account `vidgraph`
# access to the bucket. No key belongs in this file.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: vidgraph
spec:
  entrypoint: vidgraph run s3://BUCKET/videos -o s3://BUCKET/graphs --device cuda
  backoffLimit: 2  # a new try resumes where the last one stopped
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    # KubeRay reaches the dashboard over the pod network. It makes the token and keeps it in a Secret.
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300

    # It runs the driver, which writes all output, so it takes no tasks.
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        spec:
          serviceAccountName: vidgraph
          containers:
            - name: ray-head
              image: &image REGISTRY/vidgraph:0.4.0
              resources:
                limits: {cpu: 4, memory: 16Gi, ephemeral-storage: 50Gi}

    workerGroupSpecs:
      # Videos are decoded beside the detector, so a GPU needs its own cores.
      - groupName: gpu
        labels: {vidgraph-worker: gpu}  # so that it is never started for its cores alone
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: vidgraph
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                resources:
                  limits: {cpu: 14, memory: 48Gi, nvidia.com/gpu: 1}

      # For jobs without --device cuda.
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: vidgraph
            containers:
              - name: ray-worker
                image: *image
                resources:
                  limits: {cpu: 14, memory: 24Gi}
