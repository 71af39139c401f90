"""Gravity among bodies that are the records of a structured array. The time step changes with no recompiling."""

from typing import NamedTuple

import numpy as np

import pykern as pk

BODY = np.dtype([("position", np.float32, 3), ("velocity", np.float32, 3), ("mass", np.float32)])


class Physics(NamedTuple):
    dt: float
    softening: float = 0.1


@pk.kernel
def kick(bodies, physics: Physics):
    body = bodies[pk.global_id(0)]
    acceleration = pk.float3(0)
    for other in bodies:
        gap = other.position - body.position
        square = pk.dot(gap, gap) + physics.softening**2
        acceleration += other.mass / (square * pk.sqrt(square)) * gap
    body.velocity += physics.dt * acceleration


@pk.kernel
def drift(bodies, dt: float):
    body = bodies[pk.global_id(0)]
    body.position += dt * body.velocity


def simulate(bodies, steps):
    """The bodies after a leapfrog step for each `Physics` in `steps`."""
    resident, count = pk.array(bodies), len(bodies)
    for physics in steps:
        drift[count](resident, physics.dt / 2)
        kick[count](resident, physics)
        drift[count](resident, physics.dt / 2)
    return resident.numpy()


if __name__ == "__main__":
    bodies = np.zeros(512, BODY)
    bodies["position"], bodies["mass"] = np.random.randn(512, 3), 1 / 512
    after = simulate(bodies, [Physics(0.01 * 1.05**step) for step in range(20)])
    print("total momentum:", after["mass"] @ after["velocity"])
