"""Opening a capture's HDF5 file in memory that does not grow with its points."""

from typing import Any

import h5py

_METADATA_CACHE_BYTES = 2**19


def open_hdf5(source: Any, mode: str, **options: Any) -> Any:
    """`h5py.File`. Left alone, its metadata cache grows to 32 MB as stored, which is over ten times that in memory."""
    file = h5py.File(source, mode, **options)
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = _METADATA_CACHE_BYTES
    file.id.set_mdc_config(cache)
    return file
