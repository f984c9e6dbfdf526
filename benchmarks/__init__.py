"""Speed as ratios to a peer, each pair measured in the same run.

`python -m benchmarks [GROUP ...]` prints them. A group is a module with a function `rows`.
"""
