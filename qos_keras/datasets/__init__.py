"""Named datasets: WS-DREAM #1 and #2, their download, the simulators, and `load`, which also reads user files."""
