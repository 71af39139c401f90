"""Gravity among bodies that are the records of a structured array. The time step changes with no recompiling."""

import math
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
    change = 0.0, 0.0, 0.0
    for other in bodies:
        gap = [there - here for there, here in zip(other.position, body.position)]
        square = sum(side * side for side in gap) + physics.softening**2
        pull = other.mass / (square * math.sqrt(square))
        change = [total + pull * side for total, side in zip(change, gap)]
    for axis in pk.unroll(range(3)):
        body.velocity[axis] += physics.dt * change[axis]


@pk.kernel
def drift(bodies, dt: float):
    i, axis = pk.global_id()
    bodies[i].position[axis] += dt * bodies[i].velocity[axis]


def simulate(bodies, steps):
    """The bodies after a leapfrog step for each `Physics` in `steps`."""
    resident, count = pk.array(bodies), len(bodies)
    for physics in steps:
        drift[count, 3](resident, physics.dt / 2)
        kick[count](resident, physics)
        drift[count, 3](resident, physics.dt / 2)
    return resident.numpy()


if __name__ == "__main__":
    bodies = np.zeros(512, BODY)
    bodies["position"], bodies["mass"] = np.random.randn(512, 3), 1 / 512
    after = simulate(bodies, [Physics(0.01 * 1.05**step) for step in range(20)])
    print("total momentum:", after["mass"] @ after["velocity"])
