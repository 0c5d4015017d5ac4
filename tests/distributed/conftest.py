import pytest

from benchmarks.ray_guard import require_isolation


@pytest.fixture(scope="session")
def cluster():
    """A head with no CPUs, so that runners must go to another node, and one such node."""
    require_isolation()
    import ray
    from ray.cluster_utils import Cluster

    store = {"object_store_memory": 2**27}
    cluster = Cluster(head_node_args={"num_cpus": 0, "include_dashboard": False, **store})
    try:
        cluster.add_node(num_cpus=4, num_gpus=1, **store)
        ray.init(cluster.address, log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture(scope="module")
def backend(request):
    if request.param == "ray":
        request.getfixturevalue("cluster")
    return request.param
