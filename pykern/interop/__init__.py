"""What pykern knows of other libraries: DLPack, PyTorch, Numba and pickling. None of it knows a device."""
