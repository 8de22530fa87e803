description: Ascend 910B2C (Atlas A2)
extends: ascend910b2
