description: Ascend 950PR_9579
extends: ascend950
