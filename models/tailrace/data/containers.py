"""Recognise the user's containers without importing the libraries that they come from."""


def is_xarray(data: object) -> bool:
    """Whether `data` is an xarray DataArray or Dataset."""
    return hasattr(data, "coords") and hasattr(data, "dims")


def is_partitioned(data: object) -> bool:
    """Whether `data` is a Dask frame."""
    return hasattr(type(data), "npartitions") and hasattr(data, "columns")


def is_dataset(data: object) -> bool:
    """Whether `data` is an xarray Dataset."""
    return hasattr(data, "data_vars")


def has_columns(data: object) -> bool:
    """Whether `data` is a table of pandas, Polars or Arrow, or an xarray Dataset."""
    return hasattr(data, "columns") or is_dataset(data)
