description: Ascend 910_9381 (Atlas A3)
extends: ascend910_9382
