"""A net stands in for the costly term of an ODE, inside a compiled integrator.

A ball flies through gusty air. Its drag is a mean over thousands of gusts, which is slow to work out at every step. A
small net learns that drag once, and the same integrator then runs with either.
"""

from time import perf_counter

import numba
import numpy as np

import backjit as bj

GRAVITY = 9.81
STEP = 1e-3
GUSTS = np.random.default_rng(0).normal([-3, 0], [4, 1], (4000, 2))


@numba.njit
def exact_drag(gusts, velocity, out):
    out[:] = 0
    for gust in range(len(gusts)):
        across = velocity[0] - gusts[gust, 0]
        up = velocity[1] - gusts[gust, 1]
        speed = np.hypot(across, up)
        coefficient = 0.01 + 0.012 / (1 + np.exp((speed - 20) / 3))  # it falls as the flow turns turbulent
        out[0] -= coefficient * speed * across / len(gusts)
        out[1] -= coefficient * speed * up / len(gusts)


@numba.njit
def learned_drag(net, velocity, out):
    net.forward(velocity, out)


@numba.njit
def landing_place(drag, air, velocity):
    """By the midpoint method. `drag(air, velocity, out)` gives the drag's acceleration."""
    position = np.zeros(2)
    velocity = velocity.copy()
    middle = np.empty(2)
    acceleration = np.empty(2)
    while position[1] >= 0:
        drag(air, velocity, acceleration)
        acceleration[1] -= GRAVITY
        for axis in range(2):
            middle[axis] = velocity[axis] + 0.5 * STEP * acceleration[axis]
        drag(air, middle, acceleration)
        acceleration[1] -= GRAVITY
        for axis in range(2):
            position[axis] += STEP * middle[axis]
            velocity[axis] += STEP * acceleration[axis]
    return position[0]


velocities = np.random.default_rng(1).uniform([0, -30], [40, 30], (5000, 2))
drags = np.empty_like(velocities)
for velocity, out in zip(velocities, drags, strict=True):
    exact_drag(GUSTS, velocity, out)

layers = [bj.Dense(32, "tanh"), bj.Dense(32, "tanh"), bj.Dense(2)]
optimizer = bj.Adam(bj.schedules.cosine(0.01))
model = bj.train(layers, velocities, drags, loss="squared", scaling="standard", optimizer=optimizer, epochs=300)

throw = np.array([30.0, 20.0])
for name, drag, air in [("exact", exact_drag, GUSTS), ("net", learned_drag, model.kernel())]:
    landing_place(drag, air, throw)  # this compiles it
    start = perf_counter()
    distance = landing_place(drag, air, throw)
    print(f"{name}: the ball lands at {distance:.2f} m, which took {(perf_counter() - start) * 1e3:.1f} ms")
