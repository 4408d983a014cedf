"""Tasks, and running them on local workers or on a Dask cluster."""
