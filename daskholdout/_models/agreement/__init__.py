"""Checks an imported model against its library's own predictions. It needs the kernel, but not Dask."""
