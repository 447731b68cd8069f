"""The Dask graphs and where they run. Nothing else in pcadist imports dask."""
