"""A Ray cluster on loopback. Each line of input is a new node's options; it answers with its id."""

import json
import sys

from ray.cluster_utils import Cluster

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
print(json.dumps(cluster.address), flush=True)
for line in sys.stdin:
    node = cluster.add_node(**json.loads(line))
    pids = [each.process.pid for group in node.all_processes.values() for each in group]
    print(json.dumps([node.node_id, pids]), flush=True)
