# An autoscaling cluster on AWS, for `ray up deploy/cluster.yaml`. See docs/cluster.md.
# Fill in REGISTRY and AMI_ID, and create the two instance profiles. No key belongs in this file.
cluster_name: vidgraph
auth_mode: token

max_workers: 16
upscaling_speed: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# Built from deploy/Dockerfile. One image keeps late workers on the head's versions.
docker:
  image: REGISTRY/vidgraph:0.4.0
  container_name: vidgraph
  run_options:
    - --ulimit nofile=65536:65536
    - --env NVIDIA_VISIBLE_DEVICES=all

initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin REGISTRY

head_node_type: head
available_node_types:
  # It runs the driver, which writes all output, so it takes no tasks and is not a spot instance.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      IamInstanceProfile: {Name: vidgraph-head}
      <<: &machine
        ImageId: AMI_ID  # Ubuntu with Docker, the AWS CLI, and NVIDIA's driver and container toolkit
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}

  # Videos are decoded beside the detector, so a GPU needs its own cores.
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    labels: {vidgraph-worker: gpu}  # so that it is never started for its cores alone
    node_config:
      InstanceType: g6.4xlarge
      <<: &worker
        <<: *machine
        IamInstanceProfile: {Name: vidgraph-worker}
        InstanceMarketOptions: {MarketType: spot}

  # For jobs without --device cuda.
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      InstanceType: c7i.4xlarge
      <<: *worker

# The image has everything. Left out, these would default to installing Ray's nightly build.
setup_commands: []
head_setup_commands: []

# Ray's default for AWS puts the dashboard on every interface. `ray dashboard` tunnels to this one.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --metrics-export-port=8080 --disable-usage-stats

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080 --disable-usage-stats
