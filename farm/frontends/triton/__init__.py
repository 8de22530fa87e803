"""Triton-Ascend. `public` is what `import triton` gives, and it adds the `npu` device to torch.

Nothing is imported here, so that `language` and `parsing` can be used without torch.
"""
