"""Running trials in other processes.

    pool -> backend -> supervisor -> trial process -> workbench

The pool batches trials and retries what a lost worker held. A backend carries batches to its
workers: `LocalBackend` has one in this process, and the others have Ray actors, which a child
process (`ray_host`) keeps. Each worker is a supervisor, which runs no trial itself, so it outlives
a crash or a hang and can name the culprit. Only messages pass between them, so they need no shared
disk.
"""
