"""A fast Fourier transform of each row of a complex array. A group does one row, in local memory."""

import cmath
import math

import numpy as np

import pykern as pk


@pk.kernel
def fft_kernel(signals: pk.Array, spectra: pk.Array, length: pk.Const):
    """Stockham's algorithm, which needs no reversal of bits. Each work item does one butterfly of each stage."""
    row, i, half = pk.group_id(0), pk.local_id(0), length // 2
    staged = pk.local_array(length, signals.dtype)
    first, second = signals[row, i], signals[row, i + half]
    for stage in pk.unroll(range(half.bit_length())):
        span = 1 << stage
        k = i % span
        second *= cmath.rect(1.0, -math.pi * k / span)
        at = 2 * i - k
        staged[at], staged[at + span] = first + second, first - second
        pk.barrier()
        first, second = staged[i], staged[i + half]
        pk.barrier()
    spectra[row, i], spectra[row, i + half] = first, second


def fft(signals):
    """`np.fft.fft` of a matrix whose rows' length is a power of two, at most twice the device's largest group."""
    rows, length = signals.shape
    spectra = np.empty_like(signals)
    fft_kernel.blocks[rows](signals, spectra, length, group=length // 2)
    return spectra


if __name__ == "__main__":
    signals = np.random.randn(8, 2 * 256).astype(np.float32).view(np.complex64)
    print("largest error:", np.abs(fft(signals) - np.fft.fft(signals.astype(complex))).max())
