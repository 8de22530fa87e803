description: Ascend 910_9392 (Atlas A3)
extends: ascend910b1
