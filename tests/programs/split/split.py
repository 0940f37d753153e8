"""Spends three quarters of its time in `heavy`, and a quarter in `light`."""

import time


def spin(seconds: float) -> None:
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(2000))


def heavy() -> None:
    spin(0.153)


def light() -> None:
    spin(0.051)


for _ in range(10):
    heavy()
    light()
