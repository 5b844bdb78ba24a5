"""Side-by-side measurements on real daemons. `python -m benchmarks --help` lists them."""
