"""As a node's sitecustomize: its `cuda` device runs torch's kernels on the host."""

import os
import sys

if {"farm.workers.trial_process", "--node-ip-address=127.0.0.1"} & set(sys.orig_argv):
    from farm.devices.cuda import Cuda
    from farm.devices.real import Hardware, RealDevice

    def hardware(self):
        assert os.environ["CUDA_VISIBLE_DEVICES"] in ("0", "1"), "Ray gave this process no GPU"
        return Hardware(name="cuda", description=os.environ["GPU_NAME"], cores=1, details="mock")

    Cuda.hardware = hardware
    Cuda.torch_device = "cpu"
    Cuda.time_s = RealDevice.time_s
    Cuda.flush_caches = lambda self: None
