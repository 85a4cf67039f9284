# One image for the head and for CPU and GPU workers. From the root of a checkout:
#
#     docker build -f deploy/Dockerfile -t REGISTRY/vidgraph:0.4.0 .

ARG RAY_VERSION=2.61.0
# PyTorch brings its own CUDA libraries, so Ray's much larger CUDA image is not needed.
FROM rayproject/ray:${RAY_VERSION}-py312
ARG RAY_VERSION

# torch.compile needs a compiler.
RUN sudo apt-get update \
    && sudo apt-get install -y --no-install-recommends g++ \
    && sudo rm -rf /var/lib/apt/lists/*

COPY --chown=ray pyproject.toml README.md LICENSE /tmp/vidgraph/
COPY --chown=ray src /tmp/vidgraph/src
RUN pip install --no-cache-dir "/tmp/vidgraph[i3d]" "ray[default]==${RAY_VERSION}" \
    && rm -r /tmp/vidgraph

# Otherwise every new worker would download the default detector.
RUN hf download facebook/detr-resnet-50 config.json preprocessor_config.json model.safetensors

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0
