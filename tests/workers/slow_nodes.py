"""Ray's fake cloud, whose first node takes longer to start than a static cluster is waited for."""

import time

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Provider(FakeMultiNodeProvider):
    delay_s = 15

    def create_node_with_resources_and_labels(self, *arguments, **named):
        time.sleep(self.delay_s)
        self.delay_s = 0
        return super().create_node_with_resources_and_labels(*arguments, **named)
