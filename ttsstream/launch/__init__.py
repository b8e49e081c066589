"""The launcher: torchrun with restarts, signals and exit codes that a scheduler can go by.

A node has three kinds of process. The launcher (`node.py`) starts an agent (`agent.py`), which runs torchrun once.
torchrun starts the ranks, and each rank runs the user's script through `rank.py`.
"""
