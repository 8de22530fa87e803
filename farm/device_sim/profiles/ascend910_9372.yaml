description: Ascend 910_9372 (Atlas A3)
extends: ascend910b3
