import os

import pytest
import yaml
from support.sandbox import DEPLOY, open_sandbox


@pytest.fixture(scope="module")
def sandbox(needs):
    loopback_only = os.environ.get("VIDGRAPH_TEST_LOOPBACK_ONLY")
    needs(loopback_only, "VIDGRAPH_TEST_LOOPBACK_ONLY, a wrapper that isolates the network")
    with open_sandbox(loopback_only) as opened:
        yield opened


@pytest.fixture(scope="module")
def cluster_yaml():
    return yaml.safe_load((DEPLOY / "cluster.yaml").read_text())
