"""The loaders that are compared. Each has a module, so that its process holds no other's imports.

A module has `loader(setup, endless)`, which gives one ordinary epoch or a stream that never ends. One that can resume
has `state_after(setup, steps)` and `resumed(setup, state)` too, and says how in `RESUMES_BY`. A `prepare(corpus)` runs
before any clock starts, and a peer's `write(corpus)` stores the rows in its own format. One that works ahead without
workers says how far in `BATCHES_AHEAD`. One that cannot resume only gives the endless stream. The same
modules serve the workloads, whose batches `tasks` makes.
"""
