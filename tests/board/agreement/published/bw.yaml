# The board of the series bw-*, whose profiles show 20 cube cores at this clock.
extends: ascend910b4
clock_mhz: 1650
