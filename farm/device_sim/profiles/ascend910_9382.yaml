description: Ascend 910_9382 (Atlas A3)
extends: ascend910b2
