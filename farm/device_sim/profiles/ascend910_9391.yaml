description: Ascend 910_9391 (Atlas A3)
extends: ascend910_9392
