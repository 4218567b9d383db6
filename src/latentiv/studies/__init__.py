"""Studies: a grid of simulated worlds, methods and repetitions, each cell a Kedro run on Dask."""
