"""What runs in a compiler's own environment, where the farm cannot be imported.

A judge is copied into one file with the farm's modules that it imports, as a board's script is. It
must run on Python 3.10.
"""
