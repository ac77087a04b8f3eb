"""MultiWorkerMirroredStrategy, and the groups of processes that its collectives run on."""
