"""Running trials in other processes.

    pool -> crew -> supervisor -> trial process -> workbench

The pool batches trials and deals them to a crew, which is either one local worker or Ray actors.
Ray places and restarts the actors, and its autoscaler adds nodes for those that wait. A worker
is a supervisor that runs no trial itself, so it outlives a crash or a hang and names the culprit.
"""
