"""From an Architecture to the launches of one step on one card, as vllm-ascend serves a model."""
